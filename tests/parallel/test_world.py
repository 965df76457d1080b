import pytest
from support import on_ranks


def _gather_texts(world, texts):
    own = texts[world.rank]
    return world.texts(own), world.collect_bytes(own.encode())


@pytest.mark.parametrize("texts", [["", "", ""], ["", "é", "three"]])
def test_texts_reach_all_ranks_and_bytes_the_first(texts):
    encoded = [text.encode() for text in texts]
    assert on_ranks(3, _gather_texts, texts) == [(texts, encoded), (texts, []), (texts, [])]

import pytest

from dhsl_dist import UserError
from dhsl_dist.storage.atomic import draft_of, publish_folder, remove_drafts, replacing

OWN = ("index.json", "items/part-*.parquet")


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(folder.name)
    return folder


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    path = tmp_path / ("é" * 125)
    with replacing(path) as slow, slow.open("w", buffering=1) as file:
        file.write("slow 1\n")
        with replacing(path) as fast:
            fast.write_text("the fast writer's text")
        assert path.read_text() == "the fast writer's text"
        file.write("slow 2\n")
    assert path.read_text() == "slow 1\nslow 2\n"
    assert list(tmp_path.iterdir()) == [path]


def test_only_a_paths_own_drafts_are_removed(tmp_path):
    path = tmp_path / "a[1]"
    draft_of(path).touch()
    fill(draft_of(path), "part")
    kept = {tmp_path / ".a[1].mine.partial", draft_of(tmp_path / "a[1].csv")}
    fill(tmp_path, *(file.name for file in kept))
    remove_drafts(path)
    assert set(tmp_path.iterdir()) == kept


def test_a_swap_replaces_our_files(tmp_path):
    old = fill(tmp_path / "old", "index.json", "items/part-1.parquet", "items/.DS_Store")
    publish_folder(fill(tmp_path / "new", "index.json"), old, OWN)
    assert sorted(tmp_path.rglob("*")) == [old, old / "index.json"]
    assert (old / "index.json").read_text() == "new"


@pytest.mark.parametrize("foreign", ["notes.txt", "items/.notes", "items/part-a/mine.parquet"])
def test_a_swap_deletes_no_foreign_file(tmp_path, foreign):
    old = fill(tmp_path / "old", "index.json", foreign)
    with pytest.raises(UserError, match=f"did not write .{foreign}"):
        publish_folder(fill(tmp_path / "new", "index.json"), old, OWN)
    assert (old / foreign).read_text() == (old / "index.json").read_text() == "old"

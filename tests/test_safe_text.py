import pytest
from hypothesis import given
from hypothesis import strategies as st

from dhsl_dist import UserError
from dhsl_dist.safe_text import for_terminal, printable, without_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ftp://ann:SECRET@host/a.csv", "ftp://host/a.csv"),
        ("ftp://ann@shop:SE/CR#E@T@host:21/a.csv", "ftp://host:21/a.csv"),
        ("https://SECRET@host/a.csv?sig=SECRET&x=1#SECRET", "https://host/a.csv"),
        ("https://a:SE?CRET@host/a@b.csv?to=a@b&t=SECRET", "https://host/a@b.csv"),
        ("https://host/a.csv?SECRET", "https://host/a.csv"),
        ("https://host/my log.csv?sig=SECRET", "https://host/my log.csv"),
        ("abfs://logs/a.csv?sv=1&sig=SECRET", "abfs://logs/a.csv"),
        ("zip://a?.csv::https://a:SECRET@host/b.zip?t=SECRET", "zip://a?.csv::https://host/b.zip"),
        ("403, url='http://host/a?t=SECRET', try again", "403, url='http://host/a', try again"),
        (
            "retries exceeded with url: /a?t=SECRET (refused)",
            "retries exceeded with url: /a (refused)",
        ),
    ],
)
def test_secrets_are_stripped(text, expected):
    assert without_secrets(text) == expected
    assert str(UserError(text)) == expected


@pytest.mark.parametrize(
    "text", ["logs/a?b=1.csv", "s3://logs/part-?.csv", "http://host:8080/a@b.csv", "file:///a:b@c"]
)
def test_other_text_is_left_alone(text):
    assert without_secrets(text) == text


@given(st.text(st.characters(max_codepoint=0x9F) | st.sampled_from("\u2028\u202e\udcff")))
def test_a_name_can_neither_steer_the_terminal_nor_forge_an_error(name):
    assert printable(name).isprintable()
    first, *others = for_terminal(f"read {name}\nerror: forged\nnext line").split("\n")
    assert all(line.isprintable() for line in (first, *others))
    assert not any(line.lstrip().startswith("error:") for line in others)
    assert others[-1] == "next line"

from dataclasses import replace

import pytest

from dhsl_dist import UserError
from dhsl_dist.storage.formats import Format, NotThisFormat, rename_keys

FIRST = Format("dhsl-dist thing", "thing.json", ["thing.json"])
SECOND = replace(FIRST, migrations=[lambda fields: rename_keys(fields, "old.", "new.")])
THIRD = replace(FIRST, migrations=[*SECOND.migrations, lambda f: f.update(twice=2 * f["new.a"])])


@pytest.mark.parametrize(
    ("writer", "fields"),
    [(FIRST, {"old.a": 3}), (SECOND, {"new.a": 3}), (THIRD, {"new.a": 3, "twice": 6})],
)
def test_each_version_is_migrated_step_by_step(tmp_path, writer, fields):
    writer.write(tmp_path, fields)
    assert THIRD.read(tmp_path) == {"new.a": 3, "twice": 6}


def test_a_later_version_is_ours_but_is_refused_by_name(tmp_path):
    THIRD.write(tmp_path, {})
    assert SECOND.is_in(tmp_path)
    with pytest.raises(UserError, match="version 3 and this release reads up to 2: upgrade"):
        SECOND.read(tmp_path)


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"format_version": 1}', '{"format": "dhsl-dist thing"}']
)
def test_another_programs_file_is_not_ours(tmp_path, text):
    (tmp_path / "thing.json").write_text(text)
    assert not FIRST.is_in(tmp_path)
    with pytest.raises(NotThisFormat):
        FIRST.read(tmp_path)

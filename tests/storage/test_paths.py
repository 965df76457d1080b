from pathlib import Path

import pytest

from dhsl_dist import UserError
from dhsl_dist.storage.formats.dataset import DATASET
from dhsl_dist.storage.formats.model import MODEL
from dhsl_dist.storage.formats.run import RUN
from dhsl_dist.storage.paths import local_path, output_file


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, kind in (("run", RUN), ("run/model", MODEL), ("data", DATASET)):
        Path(name).mkdir()
        kind.write(Path(name), {})
    Path("log.csv").touch()
    Path("link.csv").symlink_to("log.csv")


@pytest.mark.parametrize("url", ["s3://bucket/x", Path("gs://bucket"), "simplecache::s3://b/x"])
def test_a_url_is_no_local_path(url):
    with pytest.raises(UserError, match=r"run\.dir must be on a local .* is a URL"):
        local_path("run.dir", url)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (".", "is a folder"),
        ("new/top.csv", "there is no folder new"),
        ("run/../log.csv", "would overwrite the input"),
        ("link.csv", "would overwrite the input"),
        ("run/metrics.json", "belongs to the dhsl-dist run"),
        ("run/model/top.csv", "belongs to the dhsl-dist model"),
        ("data/manifest.json", "belongs to the dhsl-dist dataset"),
    ],
)
def test_an_output_destroys_nothing(path, message):
    with pytest.raises(UserError, match=message):
        output_file("output", path, [None, "log.csv", "https://host/a.csv"])


def test_a_result_may_lie_in_the_run_folder_and_replace_an_earlier_one():
    Path("run/top.csv").touch()
    assert output_file("output", "run/top.csv", ["log.csv"]) == Path("run/top.csv")

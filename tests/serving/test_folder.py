"""A load gives one model, whole, or refuses."""

import json
import multiprocessing
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from support import train

from dhsl_dist import Recommender, UserError
from dhsl_dist.storage.atomic import draft_of, publish_folder
from dhsl_dist.storage.formats.model import MODEL

RELEASE = Path(__file__).parents[1] / "system" / "releases" / "0.1.0"
ITEMS = "items/part-00000.parquet"


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two models with the same ids and shapes, which only their contents tell apart."""
    folder, data = tmp_path_factory.mktemp("twins"), RELEASE / "default" / "data"
    return [train(data, folder / f"{seed}", f"seed={seed}", "train.steps=1") for seed in (0, 1)]


def answer(path):
    model = Recommender.load(path)
    return model.recommend(model.users[:3]).to_pydict()


def export_in_turns(models, place, stop):
    while not stop.is_set():
        for model in models:
            publish_folder(shutil.copytree(model, draft_of(place)), place, MODEL.files)
            stop.wait(0.01)


def repoint_in_turns(models, place, stop):
    while not stop.is_set():
        for model in models:
            (draft := draft_of(place)).symlink_to(model)
            draft.replace(place)
            stop.wait(0.001)


@pytest.mark.parametrize("replace_in_turns", [export_in_turns, repoint_in_turns])
@pytest.mark.parametrize("version", [1, 2])
def test_a_load_during_a_swap_gives_either_model_whole(twins, tmp_path, replace_in_turns, version):
    runs = twins if version == 2 else [RELEASE / "default", RELEASE / "paper"]
    models, expected = [run / "model" for run in runs], [answer(run) for run in runs]
    assert expected[0] != expected[1]
    processes = multiprocessing.get_context("forkserver")
    stop, place, seen = processes.Event(), tmp_path / "model", []
    writer = processes.Process(target=replace_in_turns, args=(models, place, stop))
    writer.start()
    try:
        while not place.exists():
            assert writer.is_alive()
        while len(seen) < 40 or len(set(seen)) < 2:
            assert writer.is_alive()
            try:
                seen.append(expected.index(answer(tmp_path if len(seen) % 2 else place)))
            except UserError as error:  # on a busy machine, every attempt may be overtaken
                assert "try again" in str(error)
    finally:
        stop.set()
        writer.join()


def flip_a_bit(model, _):
    content = bytearray((model / ITEMS).read_bytes())
    content[len(content) // 2] ^= 1
    (model / ITEMS).write_bytes(content)


def edit(**changes):
    def harm(model, _):
        index = model / "model.json"
        index.write_text(json.dumps(json.loads(index.read_text()) | changes))

    return harm


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (flip_a_bit, "damaged"),
        (lambda model, _: (model / ITEMS).unlink(), "it has 0 of 60 rows"),
        (lambda model, other: shutil.copy(other / ITEMS, model / ITEMS), "another model"),
        (lambda model, other: shutil.copy(other / "model.json", model), "another model"),
        (edit(behaviors=["view", "cart", "buy"]), "was edited"),
        (edit(checksum=None), "was edited"),
        (edit(format_version=1), "was edited"),
        (edit(format_version=99), "format version 99"),
        (lambda model, _: (model / "model.json").unlink(), "no exported model"),
    ],
)
def test_a_harmed_model_is_refused(twins, tmp_path, harm, message):
    harm(shutil.copytree(twins[0] / "model", tmp_path / "model"), twins[1] / "model")
    with pytest.raises(UserError, match=message):
        Recommender.load(tmp_path)


@pytest.mark.parametrize(
    "harm",
    [flip_a_bit, edit(head={}), lambda model, other: shutil.copy(other / ITEMS, model / ITEMS)],
)
def test_a_harmed_model_of_version_1_is_refused(tmp_path, harm):
    model = shutil.copytree(RELEASE / "default" / "model", tmp_path / "model")
    harm(model, RELEASE / "paper" / "model")
    with pytest.raises(UserError, match="damaged"):
        Recommender.load(model)


def test_a_model_of_version_1_takes_the_renames_of_its_run():
    model = Recommender.load(RELEASE / "paper")
    raw, renamed = (
        model.recommend(
            "new", events={"user": ["new"], "item": model.items[:1], "behavior": [name]}
        )
        for name in ("view", "look")
    )
    assert raw == renamed


@pytest.mark.parametrize("name", ["notes.txt", "items/part-mine.parquet"])
def test_exporting_again_deletes_no_foreign_file(twins, tmp_path, name):
    run = shutil.copytree(twins[0], tmp_path / "run")
    (run / "model" / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        train(RELEASE / "default" / "data", run, "train.steps=2")
    assert (run / "model" / name).read_text() == "mine"
    assert answer(run) == answer(twins[0])


def test_more_id_text_than_an_arrow_string_array_holds(twins, monkeypatch):
    expected = answer(twins[0])
    monkeypatch.setattr("dhsl_dist.serving.stored.MOST_STRING_BYTES", 100)
    assert Recommender.load(twins[0]).users.type == pa.large_string()
    assert answer(twins[0]) == expected

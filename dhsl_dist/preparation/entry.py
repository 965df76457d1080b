"""The package's verbs. Each imports its machinery only once there is work for it."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.errors import UserError, require
from dhsl_dist.nested import flatten
from dhsl_dist.preparation.folder import DatasetFolder
from dhsl_dist.preparation.readers.files import InputFile, Inputs, find_files, find_inputs
from dhsl_dist.storage.formats.dataset import paths_without_secrets

if TYPE_CHECKING:
    import pyarrow as pa

DEMO: dict[str, Any] = {"users": 2_000, "items": 1_000, "events": 40_000}

# Settings that say where and how fast the work is done, and leave its result alone.
NEUTRAL_SETTINGS = {"input", "dir", "download", "scheduler", "workers", "block_bytes"}


def prepare(
    config: DataConfig,
    directory: Path,
    seed: int,
    report: Callable[[str], None] = print,
    approve: Callable[[Manifest], None] = lambda _: None,
) -> Manifest:
    """Make `directory` hold the dataset of `config.input`, or of a generated shop without one.

    `approve` sees a new dataset before it replaces the old one, and may raise to prevent that.
    """
    folder = DatasetFolder(directory)
    inputs = find_inputs(config, report)
    source = _describe_source(config, inputs, seed)
    if config.input is None:
        report("No data.input was given, so the data is a generated demo shop.")

    def reuse() -> Manifest | None:
        found = folder.manifest()
        if (
            found is None
            or _completed(found.source) != source
            or not all(f.version for f in inputs.all)
        ):
            return None
        report(f"Reusing {directory}: the input and settings are unchanged.")
        return found

    with suppress(UserError):  # it may be in mid-replacement: judge it under the lock
        if manifest := reuse():
            return manifest
    try:
        with folder.locked() as scratch:
            if manifest := reuse():  # another process did the work while this one waited
                return manifest
            from dhsl_dist.preparation.pipeline import build_dataset

            files = inputs._replace(events=inputs.events or _generate_demo(folder, scratch))
            manifest = build_dataset(config, files, seed, source, scratch, report)
            if (earlier := folder.manifest()) and _is_same_log(earlier, folder, manifest, scratch):
                report(f"Keeping {directory}: an earlier release made it from the same log.")
                return earlier
            approve(manifest)
            folder.replace_with(scratch / "dataset")
            return manifest
    except OSError as error:
        raise UserError(f"could not prepare {directory}: {error}") from error


def open_prepared(config: DataConfig, directory: Path) -> Manifest:
    """A dataset that was prepared earlier. Settings that it does not follow are refused."""
    manifest = Manifest.read(directory)
    asked, defaults = (_settings(settings) for settings in (config, DataConfig()))
    used = flatten(_completed(manifest.source)["settings"], "data")
    if config.split.kind == manifest.summary["split"]:  # which `auto` may have come to
        used["data.split.kind"] = config.split.kind
    for key, value in flatten(asked, "data").items():
        require(
            value == flatten(defaults, "data").get(key) or str(value) == str(used.get(key)),
            f"{directory} was prepared with {key}={used.get(key)}, not {value}: "
            "give data.input to prepare it again, or leave the setting out",
        )
    return manifest


def read_pairs(
    config: DataConfig,
    path: str,
    report: Callable[[str], None] = print,
    behaviors: Collection[str] = (),
) -> "pa.Table":
    """A test file's `user` and `item`, with `behavior`, `label` and `time` where it has them.

    `config` holds the run's own settings, and `behaviors` are those of its dataset.
    """
    from dhsl_dist.preparation.readers.pairs import read_pair_files

    with TemporaryDirectory() as scratch:
        return read_pair_files(find_files(path), config, Path(scratch), report, behaviors)


def _settings(config: DataConfig) -> dict[str, Any]:
    """Those that shape the dataset, as a manifest holds them."""
    settings = {key: value for key, value in asdict(config).items() if key not in NEUTRAL_SETTINGS}
    for attributes in (settings["user_attributes"], settings["item_attributes"]):
        attributes["input"] = paths_without_secrets(attributes["input"])
    return settings


def _completed(source: dict[str, Any]) -> dict[str, Any]:
    """A stored source, with the defaults of the settings that came after it was written."""

    def complete(stored: Any, defaults: Any) -> Any:
        if not (isinstance(stored, dict) and isinstance(defaults, dict)):
            return stored
        return defaults | {key: complete(stored[key], defaults.get(key)) for key in stored}

    return complete(source, {"settings": _settings(DataConfig())})


def _describe_source(config: DataConfig, inputs: Inputs, seed: int) -> dict[str, Any]:
    source = {
        "generated": None if inputs.events else DEMO,
        "files": [{"name": file.name, "version": file.version} for file in inputs.all],
        "settings": _settings(config),
        "seed": seed,
    }
    return json.loads(json.dumps(source, default=str))  # as it will read back from the manifest


def _is_same_log(earlier: Manifest, folder: DatasetFolder, new: Manifest, scratch: Path) -> bool:
    """Whether a version 1 dataset that was split by time differs only in how it is stored.

    Its fingerprint cannot be made again, and a run needs it to resume after its log was copied.
    """
    import pyarrow.parquet as pq

    def outline(manifest: Manifest) -> list[Any]:
        source = _completed(manifest.source)
        return [source["settings"], source["seed"], manifest.rows_read, manifest.behaviors]

    def contents(part: Path) -> "pa.Table":
        table = pq.ParquetFile(part).read()
        return table.select([name for name in table.column_names if name != "split"])

    if earlier.timeline or earlier.summary["split"] not in ("time", "last"):
        return False
    parts = [part.relative_to(folder.path) for part in folder.path.rglob("part-*.parquet")]
    return outline(earlier) == outline(new) and all(
        (twin := scratch / "dataset" / part).exists()
        and contents(twin) == contents(folder.path / part)
        for part in parts
    )


def _generate_demo(folder: DatasetFolder, scratch: Path) -> list[InputFile]:
    from dhsl_dist.preparation.generate import generate_shop

    earlier = folder.manifest()
    require(
        earlier is None or earlier.source.get("generated"),
        f"{folder.path} holds a real dataset, which the demo will not replace: "
        "set data.input, or another data.dir",
    )
    return [InputFile("the demo shop", str(generate_shop(scratch / "demo", **DEMO)))]

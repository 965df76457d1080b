"""Checks on the paths that users give, made before any work is done."""

import re
from collections.abc import Iterable
from pathlib import Path

from dhsl_dist.errors import require
from dhsl_dist.storage.atomic import matches
from dhsl_dist.storage.formats.checkpoint import CHECKPOINT
from dhsl_dist.storage.formats.dataset import DATASET
from dhsl_dist.storage.formats.model import MODEL
from dhsl_dist.storage.formats.run import RUN


def local_path(key: str, path: str | Path) -> Path:
    """The path with `~` expanded. `key` names the setting or argument in an error."""
    require(
        not re.match(r"(\w+::)*[a-zA-Z][\w+.-]+:/", str(path)),  # Path() makes s3:// into s3:/
        f"{key} must be on a local or mounted file system, and {path} is a URL",
    )
    require(str(path), f"{key} must not be empty")
    try:
        return Path(path).expanduser()
    except RuntimeError:  # no user has that name, and then a shell leaves it alone too
        return Path(path)


def output_file(key: str, path: str | Path, inputs: Iterable[str | Path | None] = ()) -> Path:
    """Where to write a result, unless that would destroy an input or a file of ours."""
    output = local_path(key, path)
    require(
        not output.is_dir() and not str(path).endswith("/"),
        f"{key}={path} is a folder: name a file",
    )
    require(output.parent.is_dir(), f"{key}={path}: there is no folder {output.parent}")
    require(output.is_file() or not output.exists(), f"{key}={path} is not a regular file")
    for source in (Path(source).expanduser() for source in inputs if source):
        require(
            not (output.exists() and source.exists() and output.samefile(source)),
            f"{key}={path} would overwrite the input {source}: choose another file",
        )
    for place in (output.parent.resolve() / output.name, output.resolve()):
        for folder in place.parents:
            for kind in (RUN, DATASET, CHECKPOINT, MODEL):
                # All but a run are replaced whole, so they have no room for other files.
                taken = kind is not RUN or matches(place.relative_to(folder), RUN.files)
                require(
                    not (taken and kind.is_in(folder)),
                    f"{key}={path} belongs to the {kind.name} in {folder}: choose another file",
                )
    return output

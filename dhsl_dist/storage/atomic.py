"""Files and folders that appear whole or not at all, and survive a power cut once they have."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Lend a draft file that takes the place of `path` if the block succeeds."""
    draft = draft_of(path)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def start_folder(path: Path) -> None:
    """Make an empty draft of a folder."""
    shutil.rmtree(draft_of(path), ignore_errors=True)
    draft_of(path).mkdir(parents=True)


def retired(path: Path) -> Path:
    """Where a folder lies between the two renames that replace it."""
    return path.with_name(f".{path.name}.retired")


def restore_retired(path: Path) -> None:
    """Undo a replacement that was killed between its renames."""
    if retired(path).exists() and not path.exists():
        retired(path).rename(path)


def publish_folder(path: Path) -> None:
    sync(draft_of(path))
    if path.exists():
        shutil.rmtree(retired(path), ignore_errors=True)
        path.rename(retired(path))
    draft_of(path).rename(path)
    sync(path.parent)
    shutil.rmtree(retired(path), ignore_errors=True)

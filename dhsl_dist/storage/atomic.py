"""Files and folders that appear whole or not at all, and survive a power cut once they have."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from dhsl_dist.errors import require

# What a file browser or an NFS client leaves in any folder.
LITTER = (".DS_Store", ".nfs*")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    """A new hidden name beside `path`, since a rename is atomic only within one file system."""
    return path.with_name(f"{_draft_prefix(path)}{secrets.token_hex(6)}.partial")


def remove_drafts(path: Path) -> None:
    """Remove what killed writers of `path` left. Hold the lock that keeps live writers out."""
    for draft in path.parent.glob(f"{glob.escape(_draft_prefix(path))}{'[0-9a-f]' * 12}.partial"):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)  # NFS keeps files that are still open
        else:
            draft.unlink(missing_ok=True)


def _draft_prefix(path: Path) -> str:
    return f".{path.name[:58]}."  # a file name has 255 bytes, and a character up to 4


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Lend a draft file that takes the place of `path` if the block succeeds.

    A scratch file need not be `durable`, which saves the wait for the disk.
    """
    draft = draft_of(path)
    try:
        yield draft
        if durable:
            sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def retired(path: Path) -> Path:
    """Where a folder lies between the two renames that replace it."""
    return path.with_name(f".{path.name}.retired")


def restore_retired(path: Path) -> None:
    """Undo a replacement that was killed between its renames."""
    if retired(path).exists() and not path.exists():
        retired(path).rename(path)


def matches(relative: Path, patterns: Sequence[str]) -> bool:
    """Whether a path matches one of the glob patterns, in which `*` stops at a slash."""
    return any(
        len(parts) == len(relative.parts) and all(map(fnmatchcase, relative.parts, parts))
        for parts in (pattern.split("/") for pattern in patterns)
    )


def require_replaceable(folder: Path, own: Sequence[str]) -> None:
    """Refuse a folder that holds any file but those that match the patterns in `own`."""
    require(not folder.is_file(), f"{folder} is a file, where a folder is needed")
    files = (p.relative_to(folder) for p in folder.rglob("*") if p.is_symlink() or not p.is_dir())
    foreign = sorted(str(f) for f in files if not (matches(f, own) or any(map(f.match, LITTER))))
    require(
        not foreign,
        f"{folder} holds files that dhsl-dist did not write ({', '.join(foreign[:3])}) and will "
        "not be replaced: move them away, or choose another folder",
    )


def publish_folder(draft: Path, path: Path, own: Sequence[str]) -> None:
    """Put `draft` in the place of the folder `path`, unless that would delete a foreign file."""
    require_replaceable(path, own)
    sync(draft)
    if path.exists():
        shutil.rmtree(retired(path), ignore_errors=True)
        path.rename(retired(path))
    draft.rename(path)
    sync(path.parent)
    shutil.rmtree(retired(path), ignore_errors=True)

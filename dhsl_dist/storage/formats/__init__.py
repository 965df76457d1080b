"""The stored formats, one in each module, with the migrations that keep old versions readable.

To change a format, append a function to its `migrations`. That raises its version by one.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dhsl_dist.errors import UserError, require
from dhsl_dist.storage.atomic import write_text

Fields = dict[str, Any]


class NotThisFormat(UserError):
    """The folder's index file is missing, garbled or another program's."""


@dataclass(frozen=True)
class Format:
    name: str
    index: str  # the JSON file that names the format and its version
    files: Sequence[str]  # glob patterns of all the files that any version has, the index included
    # The first turns the fields of version 1 into those of version 2, in place, and so on.
    migrations: Sequence[Callable[[Fields], None]] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def write(self, folder: Path, fields: Fields, indent: int | None = 2) -> None:
        header = {"format": self.name, "format_version": self.version}
        write_text(folder / self.index, json.dumps(header | fields, indent=indent))

    def read(self, folder: Path, **more: Any) -> Fields:
        """The index's fields in today's version. `more` are migrated with them."""
        return self.migrate(self.read_unmigrated(folder) | more)

    def read_unmigrated(self, folder: Path) -> Fields:
        """The index's fields as they were stored, with `format_version`."""
        try:
            content = (folder / self.index).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise NotThisFormat(f"{folder} is not a readable {self.name}: {error}") from error
        return self.parse(content, folder)

    def parse(self, content: bytes, folder: Path) -> Fields:
        """As `read_unmigrated`, for a caller that has read the index itself."""
        try:
            fields = json.loads(content)
        except ValueError as error:
            raise NotThisFormat(f"{folder} is not a readable {self.name}: {error}") from error
        ours = isinstance(fields, dict) and fields.pop("format", None) == self.name
        version = fields.get("format_version") if ours else None
        if type(version) is not int or version < 1:
            raise NotThisFormat(f"{folder} is not a {self.name}")
        require(
            version <= self.version,
            f"{folder / self.index} has format version {version} and this release reads up to "
            f"{self.version}: upgrade dhsl-dist",
        )
        return fields

    def migrate(self, fields: Fields) -> Fields:
        for migration in self.migrations[fields.pop("format_version") - 1 :]:
            migration(fields)
        return fields

    def is_in(self, folder: Path) -> bool:
        """Whether the folder holds this format, in any version."""
        try:
            self.read_unmigrated(folder)
        except (NotThisFormat, OSError):
            return False
        except UserError:  # a later version
            pass
        return True


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def rename_keys(mapping: Fields, old: str, new: str) -> None:
    """For migrations: each key that starts with `old` starts with `new` instead."""
    moved = {key: mapping.pop(key) for key in list(mapping) if key.startswith(old)}
    mapping.update({new + key.removeprefix(old): value for key, value in moved.items()})

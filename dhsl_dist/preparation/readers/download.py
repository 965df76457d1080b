"""Published data files: downloaded once or taken from a folder, and checked either way."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from dhsl_dist.data.config import DownloadConfig
from dhsl_dist.errors import UserError, require


def fetch(name: str, config: DownloadConfig, report: Callable[[str], None]) -> Path:
    source, checksum = str(config.source), config.files[name]
    if "://" not in source:
        path = Path(source).expanduser() / name
        require(path.is_file(), f"data.download.source={source} does not hold {name}")
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        require(found == checksum, f"{path} is not the published file: its SHA-256 differs")
        return path

    import pooch

    pooch.get_logger().setLevel("WARNING")
    url = f"{source.rstrip('/')}/{name}"
    cache = Path(config.cache or pooch.os_cache("dhsl-dist")).expanduser()
    if not (cache / name).exists():
        report(f"Downloading {url}")
    try:
        return Path(pooch.retrieve(url, f"sha256:{checksum}", fname=name, path=cache))
    except (OSError, ValueError) as error:
        raise UserError(
            f"could not download {url}: {error}\n"
            f"To use a copy, set data.download.source to a folder that holds {name}"
        ) from error

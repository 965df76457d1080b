"""Published data files: downloaded once or taken from a folder, and checked either way."""

from collections.abc import Callable
from pathlib import Path

from dhsl_dist.data.config import DownloadConfig
from dhsl_dist.errors import UserError, require
from dhsl_dist.safe_text import without_secrets
from dhsl_dist.storage.formats import checksum


def fetch(name: str, config: DownloadConfig, report: Callable[[str], None]) -> Path:
    source, expected = str(config.source), config.files[name]
    if "://" not in source:
        path = Path(source).expanduser() / name
        require(path.is_file(), f"data.download.source={source} does not hold {name}")
        require(
            checksum(path) == expected, f"{path} is not the published file: its SHA-256 differs"
        )
        return path

    import pooch

    pooch.get_logger().setLevel("WARNING")
    url = f"{source.rstrip('/')}/{name}"
    cache = Path(config.cache or pooch.os_cache("dhsl-dist")).expanduser()
    if not (cache / name).exists():
        report(f"Downloading {without_secrets(url)}")
    try:
        return Path(pooch.retrieve(url, f"sha256:{expected}", fname=name, path=cache))
    except (OSError, ValueError) as error:
        raise UserError(
            f"could not download {url}: {error}\n"
            f"To use a copy, set data.download.source to a folder that holds {name}"
        ) from None

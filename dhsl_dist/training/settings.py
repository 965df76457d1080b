"""Settings as one flat mapping by dotted name, and the way from there to their dataclasses."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_type_hints

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from dhsl_dist.errors import UserError
from dhsl_dist.safe_text import without_secrets

T = TypeVar("T")
CONF = Path(__file__).parents[1] / "conf"
Settings = dict[str, Any]  # a value is plain data, and may itself be a mapping, as data.rename is


def groups_of(schema: type) -> dict[str, type]:
    """The schema's fields that have a folder of presets, with their dataclasses."""
    return {name: kind for name, kind in get_type_hints(schema).items() if (CONF / name).is_dir()}


def dotted(config: Any, prefix: str = "") -> Settings:
    """The settings of a dataclass instance, or of a DictConfig that has a dataclass's schema."""
    if not isinstance(config, DictConfig):
        config = updated(OmegaConf.structured(type(config)), _fields(config))
    settings: Settings = {}
    with _explained():
        for key, value in config.items():
            name = f"{prefix}{key}"
            if is_dataclass(OmegaConf.get_type(config, key)):
                settings |= dotted(value, f"{name}.")
            elif OmegaConf.is_config(value):
                settings[name] = OmegaConf.to_container(value, resolve=True)
            else:
                settings[name] = value.name if isinstance(value, Enum) else value
    return settings


def storable(config: Any) -> Settings:
    """A dataclass's settings with no secret in them."""
    return map_text(without_secrets, dotted(config))


def updated(config: DictConfig, settings: Mapping[str, Any]) -> DictConfig:
    """A copy with these settings, whose text stays as it is. Unknown names are refused."""
    literal = map_text(lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text), nested(settings))
    with _explained(config):
        return cast(DictConfig, OmegaConf.merge(config, literal))


def build(schema: type[T], settings: Mapping[str, Any]) -> T:
    with _explained():
        return cast(T, OmegaConf.to_object(updated(OmegaConf.structured(schema), settings)))


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in settings.items():
        *groups, key = name.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[key] = value
    return tree


def no_such_setting(name: str, schema: Any) -> UserError:
    guesses = difflib.get_close_matches(name, list(_names(schema)), 1)
    return UserError(
        f"there is no setting {name}" + "".join(f"; did you mean {guess}?" for guess in guesses)
    )


def _names(schema: type, prefix: str = "") -> Iterator[str]:
    for key, hint in get_type_hints(schema).items():
        group: Any = next(filter(is_dataclass, (hint, *get_args(hint))), None)
        yield from _names(group, f"{prefix}{key}.") if group else [f"{prefix}{key}"]


def _fields(instance: Any) -> dict[str, Any]:
    names = OmegaConf.structured(type(instance)).keys()
    values = {name: getattr(instance, name) for name in names}
    return {name: _fields(v) if is_dataclass(v) else v for name, v in values.items()}


def map_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_text(change, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(change, entry) for entry in value]
    return change(str(value)) if isinstance(value, str | Path) else value


@contextmanager
def _explained(config: DictConfig | None = None) -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise UserError(f"set {error.full_key}") from None
    except OmegaConfBaseException as error:
        if config is not None and isinstance(error, ConfigKeyError | ConfigAttributeError):
            raise no_such_setting(str(error.full_key), OmegaConf.get_type(config)) from None
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None

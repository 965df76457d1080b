"""The presets in conf/, for programs. Hydra would need process-wide state to compose them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from dhsl_dist.errors import require
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.settings import CONF, groups_of


def presets_of(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def compose(choices: Mapping[str, str]) -> DictConfig:
    """The trainer's settings under presets such as {"model": "paper"}, and the default ones."""
    defaults = [entry for entry in _read(CONF / "train.yaml")["defaults"] if type(entry) is dict]
    chosen = {group: name for entry in defaults for group, name in entry.items()} | dict(choices)
    layers = [layer for group, name in chosen.items() for layer in _layers(group, name)]
    return cast(DictConfig, OmegaConf.merge(OmegaConf.structured(JobConfig), *layers))


def _layers(group: str, name: str) -> Iterator[dict[str, Any]]:
    """The presets that this one's `defaults` list builds on, and then its own values."""
    known = presets_of(group)
    require(name in known, f"{group}={name} does not exist; choose from {', '.join(known)}")
    values = _read(CONF / group / f"{name}.yaml")
    for entry in values.pop("defaults", []):
        if entry == "schema":
            yield {group: groups_of(JobConfig)[group]}
        elif isinstance(entry, dict):  # another group's, as in {/evaluation@_global_.evaluation: x}
            [(place, other)] = entry.items()
            yield from _layers(place.lstrip("/").partition("@")[0], other)
        elif entry != "_self_":
            yield from _layers(group, entry)
    yield {group: values}


def _read(path: Path) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path)))

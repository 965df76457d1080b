"""The names of behaviours: normalised, renamed and chosen."""

from collections.abc import Iterator

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.manifest import MAX_BEHAVIORS
from dhsl_dist.data.normalize import BehaviorRules, behavior_name
from dhsl_dist.errors import require


def final_names(found: list[str | None], config: DataConfig) -> list[str | None]:
    """Each name after data.rename; None for one that data.keep leaves out."""
    rules = BehaviorRules.from_settings(vars(config))
    return [name and rules.apply(name) for name in found]


def unknown_names(found: set[str], config: DataConfig) -> Iterator[str]:
    """Warnings for names in data.rename and data.keep that the log never uses: likely misspelt."""
    after_renaming = set(final_names([*found], config))
    for key, known in (("rename", found), ("keep", after_renaming)):
        for name in sorted(set(map(behavior_name, getattr(config, key))) - known):
            yield f"data.{key} names {name!r}, which is none of {', '.join(sorted(found)[:12])}"


def require_few(names: set[str], where: str) -> None:
    require(
        len(names) <= MAX_BEHAVIORS,
        f"{where} holds more than the limit of {MAX_BEHAVIORS} behaviours "
        f"({', '.join(sorted(names)[:5])}, ...). Choose some with data.keep, merge them with "
        "data.rename, or set data.columns.behavior to another column or to none",
    )

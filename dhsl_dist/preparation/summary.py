"""What preparation tells the user: how it understood the files, and what came of them."""

from collections.abc import Iterator, Mapping

import numpy as np

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.data.normalize import ONLY_BEHAVIOR
from dhsl_dist.data.timeline import format_duration
from dhsl_dist.preparation.readers.logs import Log
from dhsl_dist.safe_text import printable


def describe_logs(logs: list[Log]) -> Iterator[str]:
    """Two lines for each layout among the files."""
    layouts: dict[tuple[str, str], list[str]] = {}
    for log in logs:
        layouts.setdefault((log.table.form, _describe_columns(log)), []).append(log.table.name)
    for (form, columns), (first, *others) in layouts.items():
        yield f"Reading {printable(first)}{f' and {len(others):,} more' if others else ''}: {form}"
        yield f"  {columns}"


def _describe_columns(log: Log) -> str:
    names = [repr(name) if log.table.has_names else name for name in log.table.columns]
    parts = [", ".join(f"{role} = column {names[p]}" for role, p in log.roles.items())]
    if "behavior" not in log.roles:
        parts.append(f"no behaviour column, so every row is an {ONLY_BEHAVIOR!r}")
    if unused := [name for p, name in enumerate(names) if p not in log.roles.values()]:
        parts.append(f"not used: {', '.join(unused[:12])}{', ...' if unused[12:] else ''}")
    return "; ".join(parts)


def describe_rows(rows: int, skipped: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{count:,} with {reason}" for reason, count in sorted(skipped.items()))
    return f"{rows:,} rows read, " + (f"skipped {reasons}" if skipped else "none skipped")


def describe_times(**times: int) -> dict[str, str]:
    return {
        name.replace("_", " "): f"{np.datetime64(time, 'us').astype('datetime64[s]')}Z"
        for name, time in times.items()
    }


def describe_dataset(manifest: Manifest) -> Iterator[str]:
    summary = manifest.summary

    def counts(named: Mapping[str, int]) -> str:
        return ", ".join(f"{printable(name)}: {count:,}" for name, count in named.items())

    yield (
        f"Prepared {manifest.users:,} users, {manifest.items:,} items and {manifest.pairs:,} "
        f"pairs (density {summary['density']:.3%})"
    )
    yield f"  rows        {describe_rows(manifest.rows_read, summary['skipped'])}"
    if summary["rare_pairs"]:
        yield f"  dropped     {summary['rare_pairs']:,} pairs of users or items below the minimum"
    if any("negative" in reason or "label" in reason for reason in summary["skipped"]):
        yield "              (data.keep_negative=true reads negative rows as interest)"
    yield f"  behaviours  {counts(manifest.behaviors)}"
    target = "any interaction" if manifest.target is None else repr(manifest.target)
    yield f"  split       {summary['split']}, of {target}; {counts(manifest.splits)}"
    if timeline := manifest.timeline:
        if timeline.kind == "time":
            is_set = manifest.source["settings"]["horizon"] is not None
            origin = "" if is_set else "; set data.horizon to how far ahead your lists are meant"
            yield f"  horizon     {format_duration(timeline.horizon)}{origin}"
        yield f"  repeats     {timeline.repeat_fraction:.0%} of the target events"
    if times := [f"{name} {time}" for name, time in summary["times"].items()]:
        yield f"  times       {', '.join(times)}"
    yield f"  cold        {summary['cold_test_pairs']:,} test pairs have an untrained user or item"
    for side, found in summary["attributes"].items():
        yield f"  attributes  {len(found['columns'])} columns, for {found['nodes']:,} {side}s"
    sizes = summary["partition_edges"]
    yield f"  partitions  {len(sizes)}, the largest {max(sizes) / np.mean(sizes):.2f}x the mean"
    for warning in summary["warnings"]:
        yield f"  warning     {printable(warning)}"

"""Nested settings under their dotted names."""

from typing import Any


def flatten(tree: Any, name: str = "") -> dict[str, Any]:
    if not isinstance(tree, dict):
        return {name: tree}
    prefix = f"{name}." if name else ""
    return {
        dotted: leaf
        for key, branch in tree.items()
        for dotted, leaf in flatten(branch, f"{prefix}{key}").items()
    }

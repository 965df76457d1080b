"""A value for the users and one for the items, since most of the method treats both alike."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Sides(NamedTuple, Generic[T]):
    users: T
    items: T

    def map(self, function: Callable[..., R], *others: "Sides[Any]") -> "Sides[R]":
        return Sides(*map(function, self, *others))


SIDE_NAMES = Sides("users", "items")

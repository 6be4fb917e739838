"""Rows are paired by position, so the labels that pandas gives them must not say otherwise."""

from itertools import combinations
from typing import Any


def check_aligned(**arguments: Any) -> None:
    """Refuse any two arguments that have the same row labels in different orders."""
    indexes = {name: value.index for name, value in arguments.items() if indexed(value)}
    for (first, ours), (second, theirs) in combinations(indexes.items(), 2):
        if len(ours) == len(theirs) and not ours.equals(theirs) and set(ours) == set(theirs):
            raise ValueError(
                f"{first} and {second} have the same row labels in different orders. To pair the rows by label, pass"
                f" {second}.loc[{first}.index]; to pair them by position, pass {second}.to_numpy()"
            )


def by_position(value: Any) -> Any:
    """Without its row labels, if it has any."""
    return value.reset_index(drop=True) if indexed(value) else value


def indexed(value: Any) -> bool:
    """Whether it is a pandas frame or series, or works like one."""
    return hasattr(value, "iloc")

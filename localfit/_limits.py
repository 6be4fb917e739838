"""The limits on the size of a problem. Input past them is refused before anything large is made."""

import math

MOST_COLUMNS = 2_000
MOST_TERMS = 256
MOST_DEGREE = 10
MOST_STEPS = 100_000

MOST_VALUES = 2 * 10**9
"""In any one array: 16 GB in float64."""

MOST_SEARCHED = 10**8
"""Values of X for `bid` and `rodeo`, which hold several functions of each."""


def check_size(name: str, *shape: int, remedy: str = "Fit a sample of the rows") -> None:
    """Refuse an array of this shape if it is past the limit."""
    if (size := math.prod(shape)) > MOST_VALUES:
        raise ValueError(
            f"{name} would hold {' × '.join(f'{length:,}' for length in shape)} values, or {8e-9 * size:,.0f} GB;"
            f" the limit is {MOST_VALUES:,} values in an array. {remedy}"
        )


def check_results(targets: int, *each: int) -> None:
    """The same for results that have this shape at each target."""
    check_size("the result", targets, *each, remedy="Pass the targets a part at a time")

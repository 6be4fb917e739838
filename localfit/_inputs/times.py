"""Dates and durations, which a fit sees as days."""

import datetime
from typing import Any

import numpy as np

DAY = np.timedelta64(1, "D")
DURATIONS = datetime.timedelta, np.timedelta64
_TYPES: dict[str, Any] = {"M": (datetime.date, np.datetime64), "m": DURATIONS}


def absent(value: Any) -> bool:
    """None, or the NaN, NaT or NA of any library."""
    return (
        value is None
        or (value == value) is False
        or (not isinstance(value, str) and str(value) in ("NaT", "<NA>", "nan"))
    )


def typed(column: np.ndarray) -> np.ndarray:
    """A column of Python or pandas times as NumPy times in UTC; any other with NaN for what is absent."""
    if column.dtype != object:
        return column
    present = [not absent(value) for value in column]
    first = column[np.argmax(present)] if len(column) else None
    for kind, types in _TYPES.items():
        if isinstance(first, types):
            values = [_naive(value) if known else None for value, known in zip(column, present, strict=True)]
            return np.array(values, f"{kind}8[us]")
    return np.where(present, column, np.nan)


def _naive(time: Any) -> Any:
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time


def origin_of(column: np.ndarray) -> Any:
    """The first date, a zero duration, or None for numbers."""
    if column.dtype.kind == "M":
        # Months and years have no fixed length in days; with a finer origin, differences do.
        return np.sort(column)[0] + np.timedelta64(0, "s")
    return np.timedelta64(0, "s") if column.dtype.kind == "m" else None


def days_in(duration: Any, name: str) -> float:
    duration = np.timedelta64(duration)
    if np.datetime_data(duration.dtype)[0] in ("M", "Y"):
        raise ValueError(f"{name} cannot be in months or years, which have no fixed length: give it in days")
    return duration / DAY


def durations(days: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # NaN becomes NaT.
        return np.round(np.asarray(days) * 86_400e6).astype("m8[us]")


def duration_text(days: float) -> str:
    """In the largest unit of which it holds at least one."""
    units = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86_400}
    unit = next((name for name, count in units.items() if days * count >= 1), "seconds")
    return f"{days * units[unit]:.4g} {unit}"

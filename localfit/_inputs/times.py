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


def typed(column: np.ndarray, name: str) -> tuple[np.ndarray, bool]:
    """Objects that are times as NumPy's, in UTC, and whether they had a zone; others with NaN for what is absent."""
    present = np.array([not absent(value) for value in column], bool)
    given = column[present]
    first = _plain(given[0]) if len(given) else None
    kind = next((kind for kind, types in _TYPES.items() if isinstance(first, types)), None)
    if kind is None:
        return np.where(present, column, np.nan), False
    plain, zoned = [_plain(value) for value in given], {_offset(value) is not None for value in given}
    if others := [value for value in plain if not isinstance(value, _TYPES[kind])]:
        raise ValueError(f"{name} mixes times such as {given[0]!r} with values such as {others[0]!r}")
    if len(zoned) > 1:
        raise ValueError(f"{name} mixes times that have a time zone with times that have none")
    values = np.full(len(column), "NaT", f"{kind}8[us]")
    values[present] = plain
    return values, zoned.pop()


def _plain(value: Any) -> Any:
    """In UTC and without a zone; a period as its start, and a time of day as the duration since midnight."""
    offset = _offset(value)
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
        return value - offset if offset else value
    return getattr(value, "start_time", value) if offset is None else value.replace(tzinfo=None) - offset


def _offset(value: Any) -> datetime.timedelta | None:
    return value.utcoffset() if isinstance(value, datetime.datetime | datetime.time) else None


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


def in_utc(times: np.ndarray) -> np.ndarray:
    """NumPy's dates as Python's, which can say their zone. NaT becomes None."""
    return np.array([time and time.replace(tzinfo=datetime.UTC) for time in times.astype("M8[us]").tolist()])


def duration_text(days: float) -> str:
    """In the largest unit of which it holds at least one."""
    units = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86_400}
    unit = next((name for name, count in units.items() if days * count >= 1), "seconds")
    return f"{days * units[unit]:.4g} {unit}"

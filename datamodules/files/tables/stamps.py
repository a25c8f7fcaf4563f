"""Timestamps, dates, times of day and durations in text."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from datamodules.files.formats.contents import Contents
from lfno.errors import InputError

Blocks = Callable[[], Iterable[Any]]  # A column of text, in pieces. Missing cells are not strings.

_DATE_FORMS = [
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}",  # 2026-03-14, 14.3.26
    r"\d{1,2}[- /.]+[A-Za-z]{3,9}[- /.,]+\d{2,4}",  # 14 March 2026
    r"[A-Za-z]{3,9}\.? +\d{1,2}(?:,? \d{4}|(?= .* \d{4}$))",  # Mar 14, 2026; Mar 14 10:00:00 2026
    r"\d{4}[- ][A-Za-z]{3,9}[- ]\d\d?",  # 2026-Mar-14
    r"\d{4}-(?:0\d|1[012])",  # 2026-03
    r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[- ]\d{4}",  # Mar 2026
    r"\d{8}(?=[ T_]\d)",  # 20260314, before a clock time
]
_WEEKDAY = r"(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]*,? "
_DATE = f"(?:{_WEEKDAY})?(?:{'|'.join(_DATE_FORMS)})"
_CLOCK = (
    r"(?P<sign>-)?(?P<first>\d{1,5}):(?P<second>[0-5]?\d)(?::(?P<third>[0-6]?\d))?"
    r"(?:[.,](?P<fraction>\d+))? ?(?P<half>[AaPp][Mm])? ?"
    r"(?P<zone>Z|UTC|GMT)?(?:(?P<zone_hours>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?"
)
_STAMP = re.compile(
    rf"(?=.)(?:(?P<date>{_DATE})|(?P<days>\d{{1,4}}) days?,? )?"
    rf"(?:(?(date)[ T_,]+){_CLOCK}(?P<later> \d{{4}}| {_DATE})?)?"
)
_ISO = r"\d{4}-\d\d-\d\d"
_LONGEST = 64  # Characters in a stamp.
_DATE_ORDERS = [
    "%Y %m %d",
    "%m %d %Y",
    "%d %m %Y",
    "%m %d %y",
    "%d %m %y",
    "%y %m %d",
    "%Y %m",
    "%b %Y",
    "%Y%m%d",
    "%d %b %Y",
    "%d %b %y",
    "%b %d %Y",
    "%Y %b %d",
]
_SECOND = 10**9  # All times here are in nanoseconds.
_MINUTE, _HOUR, _DAY = 60 * _SECOND, 3600 * _SECOND, 86_400 * _SECOND
_NOT_A_TIME = np.iinfo(np.int64).min


class _Parsed(NamedTuple):
    """A column as its distinct dates, each row's index among them or -1, and each row's clock."""

    dates: list[str]
    codes: np.ndarray
    clocks: np.ndarray
    zoned: bool
    two_fields: bool


class _NotATimeError(Exception):
    """Holds a cell's index and its text."""


def is_stamp(cell: str) -> bool:
    """Whether a cell is a date, a clock time or both."""
    return _match(cell) is not None


def parts_of(cell: str) -> tuple[bool, bool]:
    """Whether a cell has a date, and whether it has a clock time."""
    match = _match(cell)
    return (bool(_date(match)), bool(match["first"])) if match else (False, False)


def read_column(
    contents: Contents, key: str, blocks: Blocks, length: int, where: str
) -> list[np.ndarray]:
    """Return a column as datetime64 for each order that its dates allow, or else as timedelta64."""
    try:
        if iso := _read_iso(blocks, length):
            readings, zoned = [iso[0]], iso[1]
        elif (parsed := _parse(blocks, length)).dates:
            readings, zoned = _dated(parsed), parsed.zoned
        else:
            readings, zoned = [_durations(parsed, contents, key, where)], parsed.zoned
    except _NotATimeError as error:
        index, cell = error.args
        raise InputError(
            f"{where} holds {cell[:40]!r} at {contents.place(index)}, which is not a time, or not "
            "in the form of the others."
        ) from None
    if zoned:
        contents.zoned.add(key)
    return readings


def _match(cell: str) -> re.Match[str] | None:
    return _STAMP.fullmatch(cell) if len(cell) <= _LONGEST else None


def _read_iso(blocks: Blocks, length: int) -> tuple[np.ndarray, bool] | None:
    """Read a column that is all in ISO 8601, which pandas does many times as fast."""
    times, start, zoned = np.empty(length, "datetime64[ns]"), 0, False
    for block in map(pd.Series, blocks()):
        if len(known := block.dropna().astype(str)):
            # pandas would take a bare 2024 for a year, and "now" for the time.
            if not (match := _match(known.iloc[0])) or not known.str.match(_ISO).all():
                return None
            zoned |= _has_zone(match)
        try:
            stamps = pd.to_datetime(block, format="ISO8601", utc=True, cache=False)
            times[start : start + len(block)] = stamps.dt.tz_localize(None).dt.as_unit("ns")
        except ValueError:
            return None
        start += len(block)
    return times, zoned


def _matches(blocks: Blocks) -> Iterator[tuple[int, re.Match[str]]]:
    for index, cell in enumerate(cell for block in blocks() for cell in block.tolist()):
        if isinstance(cell, str) and (cell := cell.strip()):
            if (match := _match(cell)) is None:
                raise _NotATimeError(index, cell)
            yield index, match


def _parse(blocks: Blocks, length: int) -> _Parsed:
    dates: dict[str, int] = {}
    codes, clocks = np.full(length, -1, np.int32), np.full(length, _NOT_A_TIME)
    zoned, two_fields, undated = False, True, False
    for index, match in _matches(blocks):
        if date := _date(match):
            codes[index] = dates.setdefault(date, len(dates))
        else:
            undated = True
        if dates and undated:
            raise _NotATimeError(index, match[0])
        clocks[index] = int(match["days"] or 0) * _DAY + _clock(match)
        zoned |= _has_zone(match)
        two_fields &= not (match["third"] or match["fraction"] or match["half"] or match["days"])
    return _Parsed(list(dates), codes, clocks, zoned, two_fields)


def _date(match: re.Match[str]) -> str:
    """Return the date, of which the year or all may follow the clock time."""
    return f"{match['date'] or ''}{match['later'] or ''}".strip()


def _has_zone(match: re.Match[str]) -> bool:
    return bool(match["zone"] or match["zone_hours"])


def _clock(match: re.Match[str]) -> int:
    """Return the time since midnight, in UTC if there is a zone."""
    if not match["first"]:
        return 0
    first, second = int(match["first"]), int(match["second"])
    fraction = int((match["fraction"] or "").ljust(9, "0")[:9])
    if match["half"]:
        first = first % 12 + (12 if match["half"].upper() == "PM" else 0)
    if match["third"] or not match["fraction"]:
        time = first * _HOUR + second * _MINUTE + int(match["third"] or 0) * _SECOND + fraction
    else:  # Nobody writes fractions of a minute, so 12:30.5 is minutes and seconds.
        time = first * _MINUTE + second * _SECOND + fraction
    if match["zone_hours"]:
        offset = abs(int(match["zone_hours"])) * _HOUR + int(match["zone_minutes"] or 0) * _MINUTE
        time += offset if match["zone_hours"][0] == "-" else -offset
    return -time if match["sign"] else time


def _dated(parsed: _Parsed) -> list[np.ndarray]:
    dotted = "." in parsed.dates[0]  # Dates with dots never have the month first.
    orders = [x for x in _DATE_ORDERS if not (dotted and x.startswith("%m"))]
    attempts = [_days(parsed.dates, order) for order in orders]
    if (reached := max(map(len, attempts))) < len(parsed.dates):
        raise _NotATimeError(int((parsed.codes == reached).argmax()), parsed.dates[reached])
    readings = []
    for days in dict.fromkeys(tuple(x) for x in attempts if len(x) == reached):
        times = np.array(days)[parsed.codes]
        times += parsed.clocks
        times[parsed.codes < 0] = _NOT_A_TIME
        readings.append(times.view("datetime64[ns]"))
    return readings


def _days(dates: list[str], order: str) -> list[int]:
    """Return the dates as far as they fit an order."""
    days = []
    with suppress(ValueError):
        for date in dates:
            fields = re.findall(r"\d+|(?<![A-Za-z])[A-Za-z]{3}", re.sub(f"^{_WEEKDAY}", "", date))
            days.append(
                pd.Timestamp(datetime.strptime(" ".join(fields), order)).as_unit("ns").value
            )
    return days


def _durations(parsed: _Parsed, contents: Contents, key: str, where: str) -> np.ndarray:
    """Return clock times with no date, running on past midnight or past the hour."""
    known = parsed.clocks != _NOT_A_TIME
    times = parsed.clocks[known]
    if parsed.two_fields and len(times):
        restarts_after_59 = times.max() >= 25 * _HOUR and (np.diff(times) < -_DAY).any()
        if restarts_after_59 or re.search("mm?:ss|min:s", key, re.IGNORECASE):
            times //= 60
        elif not re.search("hh?:mm", key, re.IGNORECASE):
            contents.notes.append(
                f"{where} is read as hours and minutes. For minutes and seconds, add (mm:ss) to "
                "its name."
            )
    steps = np.diff(times, prepend=times[:1])
    for period in (_HOUR, _DAY):
        if len(times) and times.max() < period:
            times += period * np.cumsum(steps < -period // 2)
            break
    parsed.clocks[known] = times
    return parsed.clocks.view("timedelta64[ns]")

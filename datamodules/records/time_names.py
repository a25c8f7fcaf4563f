"""What an array's name and unit say about it: that it is a time, a step or a rate."""

import re

from datamodules.files.readers import ArrayFile
from datamodules.records import units

TIME = re.compile(
    r"(time|zeit)s?\b|\b(time|zeit)?stamp|\bx value\b|"
    r"\b(date|datum|elapsed|seconds|temps|tiempo|tempo|tijd|tid|czas)\b"
)
LETTER = re.compile(r"(t|tt|tout|tspan)( coordinate)?")
RATE = re.compile(r"fs|sr|(sample|sampling) ?(rate|freq|frequency)|rate")
STEP = re.compile(r"dt|ts|increment|delta t|time ?step|(sample|sampling) (time|period|interval)")
UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanoseconds"), "ns"),
    **dict.fromkeys(("min", "mins", "minutes"), "min"),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), "h"),
    "days": "day",
}
_ALSO_QUANTITIES = "s", "h", "min", "us", "ns"  # A path, a height, a minimum, inputs and counts.


def words(name: str) -> str:
    """Return a name's words, in lower case, with no group and no unit in brackets."""
    bare = re.sub(r"[\[(].*", "", name)
    group, _, last = bare.rpartition("/")
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", f"{group} {last}" if last in UNIT_WORDS else last)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def without_unit(name: str) -> str:
    """Return the words of a name such as `time_ms`, without the unit."""
    first, _, last = words(name).rpartition(" ")
    return first if first and last in (*UNIT_WORDS, "hz") else words(name)


def time_unit(file: ArrayFile, key: str) -> str | None:
    """Return an array's unit, from its header or the end of its name, if it is one of time."""
    if written := file.unit(key):
        written = UNIT_WORDS.get(written.strip().casefold(), written)
        return written if units.find_conversion(written, "s") else None
    last = words(key).rpartition(" ")[2]
    named = TIME.search(words(key)) or any(
        pattern.fullmatch(without_unit(key)) for pattern in (LETTER, STEP)
    )
    alone = last == words(key) and last not in _ALSO_QUANTITIES
    return UNIT_WORDS.get(last) if named or alone or len(last) > 4 else None


def in_hertz(file: ArrayFile, key: str, value: float) -> float | None:
    """Return a stored number in Hz, if its unit or else its name says that it is a rate."""
    if unit := units.unit_of(file, key):
        found = units.find_conversion(unit, "Hz")
        if found or units.find_conversion(unit, "s"):
            return value * found.scale if found else None
    return value if RATE.fullmatch(without_unit(key)) or "freq" in words(key) else None

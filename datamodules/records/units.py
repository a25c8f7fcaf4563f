"""Units as files spell them, and conversion between them. Pint is imported only to convert."""

import math
import re
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from datamodules.files.readers import ArrayFile
from lfno.errors import InputError

_NO_UNIT = "", "-", "1", "a.u.", "arb.", "none"
# At the end of a name. A wider list would read `temperature_in` as inches.
_SUFFIX = re.compile(
    r"(?:(?:[a-zA-Z]{3}\d*|.(?=[_/]..))[_/]|. in |. / )"
    r"([kcmuµn]?m|[Mkm]?N|[km]?Nm|[Mkh]?Pa|m?bar|psi|[kmuµ]?V|mA|[Mkm]W|degC|degF|deg|rad|rpm|k?Hz)$"
)
# Pint evaluates what it parses, so a tower of powers would never end.
_PLAIN = re.compile(r"(?:[^\d*^]|(?:\^|\*\*)\(?-?\d(?![\d^]|\*\*)|\*(?!\*)|^1(?=\s*/)){1,40}")
# What engineers mean by some symbols, which Pint reads as something else or does not know.
_ALSO = {
    **dict.fromkeys(("g", "G"), "standard_gravity"),
    **dict.fromkeys(("lb", "lbs"), "lbf"),
    "C": "degC",
    "F": "degF",
    "KN": "kN",
    "KPa": "kPa",
    "lpm": "l/min",
}


class Conversion(NamedTuple):
    """A value in one unit, times `scale` and plus `offset`, is in the other."""

    scale: float = 1.0
    offset: float = 0.0


def unit_of(file: ArrayFile, name: str) -> str | None:
    """Return the unit in an array's header or attributes, or else at the end of its name."""
    written = (file.unit(name) or "").strip()
    return unit_in_name(file.key(name)) if written.casefold() in _NO_UNIT else written


def unit_in_name(name: str) -> str | None:
    """Return the unit that a name such as `pressure_kPa` or `Kraft in kN` ends with."""
    match = _SUFFIX.search(name)
    return match[1] if match else None


def conversion(source: str | None, target: str | None, subject: str) -> Conversion:
    """Return the conversion between units, or refuse. Where either is unknown, there is none."""
    if source is None or target is None:
        return Conversion()
    if (found := find_conversion(source, target)) is None:
        unknown = [unit for unit in (source, target) if not _meanings(unit)]
        cause = f"{unknown[0]!r} is no unit that Pint knows" if unknown else "they are incompatible"
        raise InputError(
            f"{subject} is in {source}, and cannot be converted to {target}: {cause}. "
            "`--data.units false` takes the numbers as they are."
        )
    return found


@cache
def find_conversion(source: str, target: str) -> Conversion | None:
    """Return the conversion between units, if there is one."""
    if source == target:
        return Conversion()
    for one, other in product(_meanings(source), _meanings(target)):
        # Root units keep radians, so rpm is not taken for 2π / 60 Hz.
        if _registry().get_root_units(one)[1] != _registry().get_root_units(other)[1]:
            continue
        zero, first, second = (_registry().Quantity(x, one).m_as(other) for x in (0.0, 1.0, 2.0))
        if math.isclose(second - first, first - zero):  # Decibels are not.
            return Conversion(float(f"{first - zero:.13g}"), zero)
    return None


def _meanings(unit: str) -> list[Any]:
    """Return what a unit may stand for, the likeliest first."""
    text = re.sub(r"(?<=[a-zA-Z])(-?[1-4])\b", r"^\1", unit)  # As in m/s2 and m s-1.
    text = re.sub(r"\b([km]?N)m\b", r"\1*m", text)
    words = text.lower() if len(text) > 3 or text in ("Sec", "Min") else text  # As in Volts.
    spellings = [text, words, _ALSO.get(text, text)]
    meanings = [_parsed(x) for x in dict.fromkeys(spellings) if _PLAIN.fullmatch(x)]
    return [meaning for meaning in meanings if meaning is not None]


def _parsed(text: str) -> Any:
    try:
        unit = _registry().parse_units(text)
        _registry().get_root_units(unit)
    except Exception:  # Pint lets through whatever its tokeniser and evaluator raise.
        return None
    return unit


@cache
def _registry() -> Any:
    import pint

    return pint.get_application_registry()

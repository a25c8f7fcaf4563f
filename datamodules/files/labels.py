"""A name and its unit, as a header writes them: `Force [kN]`."""

import re
from functools import cache

_BRACKETED = re.compile(r"(?P<name>.*?)(?P<gap>\s*)(?:\[(?P<square>.*)\]|\((?P<round>.*)\))")
_ARGUMENTS = {"t", "k", "n", "x", "in", "out"}  # Of u(t) and V(in), though some are units too.
_POWER = re.compile(r"(\^|\*\*)\s*-?\d+|(?<=[/ ][a-zA-Z])-?[123]|(?<=m)[23]|[⁻¹²³]|^1(?=/|$)")
_OPERATORS = re.compile(r"[\s/*.·()°%-]+")
_LONGEST = 200  # Characters. A longer text is prose.


def split_unit(text: str) -> tuple[str, str | None]:
    """Return a name without the brackets that end it, and what they hold."""
    if len(text) > _LONGEST or not (match := _BRACKETED.fullmatch(text)):
        return text, None
    is_function = len(match["name"]) == 1 and not match["gap"] and match["round"]
    if is_function and (match["round"] in _ARGUMENTS or "," in match["round"]):
        return text, None
    inside = match["square"] if match["round"] is None else match["round"]
    if ")" in inside.partition("(")[0] or "]" in inside:  # Two pairs, as in `V(out) (mV)`.
        cut = re.search(r"[\])]\s*(?=[\[(])", text)
        if cut and (unit := split_unit(text[cut.end() :])) and not unit[0]:
            return text[: cut.start() + 1], unit[1]
        return text, None
    return match["name"], inside.strip() or None


@cache
def is_unit(text: str) -> bool:
    """Whether every word of a text is a unit. A dash, for none, counts."""
    import pint

    registry = pint.get_application_registry()
    words = filter(None, _OPERATORS.split(_POWER.sub("", text)))
    return len(text) <= _LONGEST and all(
        registry.parse_unit_name(word) or (len(word) > 2 and registry.parse_unit_name(word.lower()))
        for word in words
    )

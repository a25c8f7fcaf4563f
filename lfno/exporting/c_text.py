"""Numbers, names and formulas as C source. A user's text only ever becomes a string literal."""

import math
import re
import string
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lfno.dynamics import expressions
from lfno.dynamics.element import Element
from lfno.dynamics.expressions import OPERATIONS, Expression, argument
from lfno.dynamics.tracing import traced
from lfno.errors import InputError

# No quote, backslash or `?`, which starts a trigraph; and no `*`, so it is safe within a comment.
_PLAIN = frozenset((string.ascii_letters + string.digits + " _-+.,:;()[]^/%").encode())
_LONGEST_TEXT = 1000  # Characters. C99 promises no more than 4,095 bytes.
_LINE = 100


def identifier(name: str) -> str:
    """Return the name that an export's files and functions begin with."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    if not plain[:1].isalpha():
        raise InputError(
            f"The functions are named after `--output`, so {name!r} must start with a letter from "
            "A to Z."
        )
    return plain


def text(value: str) -> str:
    """Return a string literal."""
    data = value[:_LONGEST_TEXT].encode(errors="replace")
    return '"' + "".join(chr(x) if x in _PLAIN else f"\\{x:03o}" for x in data) + '"'


def number(value: float) -> str:
    """Return a literal that gives back every bit."""
    if isinstance(value, int | np.integer):
        return str(value)
    if math.isfinite(value):
        return repr(float(value))
    return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"


def table(values: np.ndarray) -> str:
    """Return an array's initialiser."""
    if values.ndim == 1:
        return textwrap.fill(
            "{" + ", ".join(map(number, values)) + "}",
            _LINE,
            subsequent_indent=" ",
            break_on_hyphens=False,
        )
    return "{\n" + textwrap.indent(",\n".join(map(table, values)), "  ") + "\n}"


class ElementSource(NamedTuple):
    """The statements of two functions of `a[]` and `reach`."""

    name: str
    value: list[str]
    slopes: list[str]

    @classmethod
    def of(cls, element: Element) -> "ElementSource":
        """Read an element's formulas off its one definition."""
        *arguments, reach = map(argument, range(element.arguments + 1))
        try:
            value, *slopes = traced(lambda: element.apply(arguments, reach))
        except Exception as error:
            raise InputError(
                f"The element `{element.name}` cannot be written as C, since it uses more than "
                f"arithmetic and `lfno.dynamics.maths`: {error}"
            ) from error
        names = [*(f"a[{k}]" for k in range(element.arguments)), "reach"]
        targets = [f"slopes[{k}] =" for k in range(element.arguments)]
        return cls(
            element.name,
            _statements([value], ["return"], names),
            _statements(slopes, targets, names),
        )


def _statements(results: Sequence[Expression], targets: list[str], names: list[str]) -> list[str]:
    lines: list[str] = []

    def visit(part: Expression, operands: list[str]) -> str:
        if part.operation == "argument":
            return names[int(part.value)]
        if part.operation == "number":
            return number(part.value)
        match OPERATIONS[part.operation].symbol:
            case None:
                formula = f"{part.operation}({', '.join(operands)})"
            case "?":
                formula = "{} != 0 ? {} : {}".format(*operands)
            case symbol:
                formula = f" {symbol} ".join(operands)
        lines.append(f"const double t{len(lines)} = {formula};")
        return f"t{len(lines) - 1}"

    values = expressions.fold(results, visit)
    return lines + [f"{target} {value};" for target, value in zip(targets, values, strict=True)]

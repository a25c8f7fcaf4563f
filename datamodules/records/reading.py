"""The options that say how to read a file's arrays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from datamodules.records.layout import parse_axes
from lfno.data import DataSpec

KNOWN_OUTPUTS = 50  # As nonlinearbenchmark.org allows.
_COMMA = re.compile(r",(?![^(\[]*[)\]])")  # But not in brackets, as in `V(n1,n2)`.


@dataclass(frozen=True)
class Reading:
    """The options of `FileData` with these names. An empty `time` says that no array is the time.

    A `model` that the data is read for gives its units, and the step where a file has none.
    """

    spacing: Any = None
    axes: Any = None
    time: str | None = None
    resample: bool = False
    time_unit: str | None = None
    time_zone: str | None = None
    units: bool = True
    model: DataSpec | None = None

    @property
    def steps(self) -> list[float | str | None]:
        """The spacing, for each axis: a number, an array's name, or None to look for it."""
        return [None if step is None else _number_or_name(step) for step in listed(self.spacing)]

    @property
    def steady(self) -> bool:
        """Whether the axes are given, and time is not among them."""
        kinds = parse_axes(listed(self.axes))
        return bool(kinds) and "time" not in kinds

    @property
    def time_step(self) -> float | None:
        """The step in time, if it is given as a number."""
        return next((step for step in self.steps[:1] if isinstance(step, float)), None)

    @property
    def time_name(self) -> str | None:
        """The array that gives the time, if one is named."""
        return self.time or next((step for step in self.steps[:1] if isinstance(step, str)), None)


def listed(option: Any) -> list[Any]:
    """Read one value, a list or a comma-separated string."""
    if isinstance(option, str):
        text = option[1:-1] if option[:1] + option[-1:] in ("[]", "()") else option
        return [part.strip() for part in _COMMA.split(text) if part.strip()]
    if isinstance(option, list | tuple):
        return list(option)
    return [] if option is None else [option]


def names_its_outputs(names: Mapping[str, Sequence[str]]) -> bool:
    """Say whether `initial` names the outputs, which then start from their first frames."""
    initial, outputs = (
        [x.casefold() for x in names.get(role, ())] for role in ("initial", "response")
    )
    return bool(initial) and initial == outputs


def _number_or_name(step: float | str) -> float | str:
    try:
        return float(step)
    except ValueError:
        return step

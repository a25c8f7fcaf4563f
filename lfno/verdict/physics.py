"""Whether a grey box's physics alone suffices, and whether its constants can be believed."""

import math
from collections.abc import Iterator

from torch import nn

from lfno.dynamics.grey_box import GreyBox
from lfno.verdict.finding import SMALL, Finding, Grade, percent

_NUMERICAL = 1e-3  # Sampling the input alone can leave this much, which no physics would explain.
_VAGUE = 0.5  # A deviation of this share of a constant says next to nothing,
_NIL = 0.1  # unless it shows the constant to be under this share of its guess, or that was zero.


def of_the_physics(operator: nn.Module | None, grade: Grade) -> Iterator[Finding]:
    """Yield what is to be said of a grey box, whose other findings allow this grade."""
    if isinstance(operator, GreyBox):
        yield from _of_the_constants(operator)
        alone, corrected = operator.validation_errors.tolist()
        if not math.isnan(alone):
            yield _sufficiency(alone, corrected, operator.corrects, grade)


def _sufficiency(alone: float, corrected: float, is_corrected: bool, grade: Grade) -> Finding:
    explained = math.sqrt(alone**2 - corrected**2) if corrected < alone else 0.0
    if explained > _NUMERICAL:
        opening = "does not suffice" if explained > SMALL else "lacks only a small term"
        text = (
            f"The physics alone {opening}: it is {percent(alone)} off in validation, and "
            f"{percent(corrected)} with a learned correction"
        )
        if is_corrected:
            return Finding(f"{text}, which this model has. `lfno inspect` names its units.")
        return Finding(
            f"{text}. So its constants may be further off than their deviations say. Add the "
            "missing term, or `--operator.correction true`.",
            "rough" if explained > SMALL else "good",
        )
    tested = f"it is {percent(alone)} off in validation, and a learned correction gains nothing"
    if grade == "good":
        return Finding(f"The physics alone suffices: {tested}.")
    return Finding(
        f"The physics alone may not suffice: {tested}. If that error is not noise, it lacks a "
        "state, an input or a dead time (`--operator.delay`), or its guesses were too far off."
    )


def _of_the_constants(operator: GreyBox) -> Iterator[Finding]:
    vague, rows = [], operator.rows
    for name, (value, deviation) in operator.constants().items():
        low, high = operator.bounds[name]
        if not rows[name]:
            yield Finding(f"The physics does not use `{name}`, which keeps its guess.")
        elif low < high and value in (low, high):
            yield Finding(
                f"`{name}` ended on one of its bounds, so it has no deviation. Unless you expected "
                "that, the bound or the physics is wrong."
            )
        elif deviation > _VAGUE * max(abs(value), _NIL * abs(operator.guesses[name]) or math.inf):
            vague.append(f"`{name}`")
    if vague:
        yield Finding(
            f"The data does not determine {', '.join(vague)}. Hold what you know, with equal "
            "`--operator.bounds`, or measure more states."
        )

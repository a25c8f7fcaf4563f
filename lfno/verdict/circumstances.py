"""What is known of a fit besides its predictions: its inputs, its rivals, and how it ended."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from torch import nn

from lfno.data import INPUTS, DataSpec
from lfno.verdict.finding import SMALL, Finding, Grade, percent

Stop = Literal["tolerance", "no gain", "budget", "time"]
"""Why a search ended."""

_WORSE_THAN_LINEAR = 1.2  # Two equally good models differ by less than this on a test record.
_WORSE_THAN_VALIDATION = 3.0
_NOTICEABLE_GROWTH = 0.1  # Over a record's duration. An undamped mode stays far below this.
_STOPS: dict[Stop, str] = {
    "tolerance": "The search stopped because it met its tolerance on the validation data. Lower "
    "`--model.tolerance` to let it go on.",
    "no gain": "The search stopped because no larger model did better on the validation data, so a "
    "larger budget will not help. Try more data, or another operator.",
    "budget": "The search stopped because it had spent its budget. Raise `--model.search_budget`.",
    "time": "The search stopped because its time ran out. Raise `--trainer.max_time`.",
}


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """Plain facts about a fit. Each is None if it is unknown, or does not apply."""

    validation_error: float | None = None
    """The model's `val/nrmse`."""
    linear_error: float | None = None
    """The best linear model's `test/nrmse`."""
    growth_rate: float | None = None
    """The largest real part of the model's poles, at its equilibrium."""
    stopped: Stop | None = None
    operator: nn.Module | None = None
    """If it is a grey box, its physics is judged too."""


def of_the_model(known: Circumstances, error: float, duration: float) -> Iterator[Finding]:
    """Yield what the facts say of a model with this test error, on records of this duration."""
    # A model that predicts well in spite of such a pole has learned a system that is unstable.
    if (rate := known.growth_rate) is not None and rate * duration > _NOTICEABLE_GROWTH:
        yield Finding(
            "Unstable: near its equilibrium the model doubles any departure in a time of "
            f"{math.log(2) / rate:.3g}. Unless the system does so too, try fewer states, or longer "
            "training windows.",
            "good" if error <= SMALL else "rough",
        )
    if error <= SMALL:
        return
    tested = f"The test error, {percent(error)}," if math.isfinite(error) else "The test error"
    if (linear := known.linear_error) is not None and error > _WORSE_THAN_LINEAR * linear:
        yield Finding(
            f"{tested} is worse than the best linear model's {percent(linear)}. Use a linear "
            "model, or train on data that is more like the test's.",
            "rough",
        )
    validated = known.validation_error
    if validated is not None and error > _WORSE_THAN_VALIDATION * validated:
        yield Finding(
            f"{tested} is far worse than the validation error, {percent(validated)}. The test data "
            "differs from the training data, or the model is overfitted: train on more varied data."
        )


def of_the_inputs(spec: DataSpec) -> Iterator[Finding]:
    """Yield the training inputs that are too poor to show how the system responds."""
    # A sample that starts from rest shows a transient. A window of a long record does not.
    steady = spec.warm_up is not None
    given = [spec.statistics[role] for role in INPUTS if role in spec.statistics]
    nothing_varies = all(statistics.low == statistics.high for statistics in given)
    advice = "Excite the system with random steps, noise or a sweep."
    for channel, name in enumerate(spec.names.get("forcing", ())):
        statistics = spec.statistics["forcing"]
        if statistics.low[channel] == statistics.high[channel]:
            hopeless = nothing_varies and (steady or not any(statistics.low))
            yield Finding(
                f"The input `{name}` never changes in the training data, so it is too poor to show "
                f"its effect. {advice}",
                "failed" if hopeless else "good",
            )
        elif spec.excitation and spec.excitation.single_tone[channel]:
            yield Finding(
                f"The input `{name}` is too poor: over 99% of it is one sine, which shows the "
                f"system at one frequency only. {advice}",
                "rough" if steady else "good",
            )


def of_the_search(stopped: Stop | None, grade: Grade) -> Iterator[Finding]:
    """Say why the search stopped, if it was cut short or its model is not good."""
    if stopped and (grade != "good" or stopped in ("budget", "time")):
        yield Finding(_STOPS[stopped])

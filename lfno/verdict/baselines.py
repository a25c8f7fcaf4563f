"""Whether a model beats the mean, and holding the first frame."""

from collections.abc import Iterator

import numpy as np

from lfno.verdict.finding import Finding, Grade, percent
from lfno.verdict.output import Output

_HARDLY_BETTER = 0.9  # Of a simple guess's error: such a model explains under a fifth of the rest.


def compare(outputs: list[Output]) -> Iterator[Finding]:
    """Name the outputs that a simple guess predicts as well. On average, that fails the model."""
    average = np.mean([max(_against_the_mean(x), _against_holding(x)) for x in outputs])
    grade: Grade = "rough" if average <= _HARDLY_BETTER else "failed"
    for output in filter(is_useless, outputs):
        if _against_the_mean(output) > _HARDLY_BETTER:
            guess = "its mean"
            advice = "Check that the inputs drive it; else try a longer fit or a larger model."
        else:
            guess = f"holding its first value ({percent(output.error_of_holding)})"
            advice = "Train on data in which it moves further, or try another operator."
        yield Finding(
            f"`{output.name}` is {percent(output.error)} off: little or no better than {guess}. "
            f"{advice}",
            grade,
        )


def is_useless(output: Output) -> bool:
    """Whether the model is hardly better than a simple guess."""
    return not max(_against_the_mean(output), _against_holding(output)) <= _HARDLY_BETTER


def _against_the_mean(output: Output) -> float:
    """A drifting level hurts the training mean too, but the model must still follow the motion."""
    return max(output.error / output.error_of_the_mean, output.error_less_offset)


def _against_holding(output: Output) -> float:
    # An output that is constant in time is held exactly, and no model can beat that.
    return output.error / output.error_of_holding if output.error_of_holding else 0.0

"""From the findings to the verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np
from torch import Tensor

from lfno.data import DataSpec, Trajectories
from lfno.verdict import baselines, circumstances, physics, readings, residuals
from lfno.verdict.circumstances import Circumstances
from lfno.verdict.finding import Finding, Grade
from lfno.verdict.output import Output, outputs_of

_RUNAWAY = 10  # Times the measured range. A model that is merely wrong stays within a few.


@dataclass(frozen=True)
class Verdict:
    """The worst grade that any finding allows, and the findings, the gravest first."""

    grade: Grade
    findings: list[Finding]

    def as_metrics(self, *, quote_readings: bool = True) -> dict[str, str | list[str]]:
        """Return the entries `verdict` and `findings` of a run's results."""
        texts = [x.text if quote_readings else x.without_readings or x.text for x in self.findings]
        return {"verdict": self.grade, "findings": texts}


def judge(
    spec: DataSpec,
    data: dict[str, Trajectories],
    prediction: Tensor,
    known: Circumstances | None = None,
) -> Verdict:
    """Judge a model by its `prediction` of `data["test"]`.

    `spec` describes what it was trained on. `data["training"]` gives the mean that it has to beat,
    and every split in `data` is searched for faults of the sensors.
    """
    known = known or Circumstances()
    with np.errstate(all="ignore"):  # A wild prediction or reading may overflow.
        findings = [
            *_of_the_predictions(spec, data, prediction, known),
            *circumstances.of_the_inputs(spec),
            *readings.faults(spec, data),
        ]
    findings += physics.of_the_physics(known.operator, _grade(findings))
    findings.sort(key=lambda finding: get_args(Grade).index(finding.at_best))
    grade = _grade(findings)
    return Verdict(grade, [*findings, *circumstances.of_the_search(known.stopped, grade)])


def _grade(findings: list[Finding]) -> Grade:
    return min((x.at_best for x in findings), key=get_args(Grade).index, default="good")


def _of_the_predictions(
    spec: DataSpec, data: dict[str, Trajectories], prediction: Tensor, known: Circumstances
) -> Iterator[Finding]:
    test = data["test"]
    lost = int((~test.masked(prediction).isfinite()).flatten(1).any(1).sum())
    outputs = [] if lost else outputs_of(spec, data["training"], test, prediction)
    error = float(np.mean([output.error for output in outputs])) if outputs else np.inf
    if lost:
        yield Finding(
            f"The prediction blows up on {lost} of {len(test)} test samples. Train on data that "
            "covers their range, or try a smaller model.",
            "failed",
        )
    elif not outputs:
        yield Finding(
            "No output varies in the test data, so the model is untested. Test on a livelier "
            "record, with `--data.test_path`.",
            "rough",
        )
    else:
        yield from _runaways(outputs)
        yield from _untested(spec, outputs)
        yield from baselines.compare(outputs)
        forcing = residuals.named_inputs(spec, test)
        for output in outputs:
            if not baselines.is_useless(output):
                yield from residuals.examine(output, forcing)
    duration = max(spec.extent[0], test.response.shape[2] * spec.spacing[0])
    yield from circumstances.of_the_model(known, error, duration)


def _untested(spec: DataSpec, tested: list[Output]) -> Iterator[Finding]:
    """Name the outputs that varied in training, and that no score speaks for."""
    seen, scored = spec.statistics["response"], {output.name for output in tested}
    for name, low, high in zip(spec.names["response"], seen.low, seen.high, strict=True):
        if name not in scored and low < high:
            yield Finding(
                f"`{name}` is missing or constant in the test data, so it is untested. Test on a "
                "record in which it varies, with `--data.test_path`.",
                "rough",
            )


def _runaways(outputs: list[Output]) -> Iterator[Finding]:
    for output in outputs:
        if output.excursion > _RUNAWAY:
            yield Finding(
                f"Unstable: the prediction of `{output.name}` runs away, to {output.excursion:.3g} "
                "times its measured range. Try a smaller model, or longer training windows.",
                "failed",
            )

"""Testing a model: its scores, its predictions, and the verdict on them."""

import sys
import textwrap
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Trainer

from datamodules import Splits, TrajectoryData
from lfno.estimates import Estimate, HasConstants
from lfno.inference.linearisation import growth_rate
from lfno.inference.surrogate import Surrogate, describe_out_of_range
from lfno.reporting.evaluation import Evaluation
from lfno.training import OperatorModule
from lfno.training.metrics import standard_errors
from lfno.verdict import Circumstances, Verdict, judge

_SURVEYED = 2**24  # Values of the training and validation splits that the verdict looks at.
_LABELS, _LINE = 20, 100  # Columns.


@dataclass
class Results:
    """What a test found."""

    scores: dict[str, float]
    evaluation: Evaluation
    verdict: Verdict
    constants: dict[str, Estimate]
    """Those that the user's own physics names."""

    def metrics(self, *, quote_readings: bool = True) -> dict[str, Any]:
        """Return the scores, the verdict and the findings, by name."""
        return self.scores | self.verdict.as_metrics(quote_readings=quote_readings)


def score(
    trainer: Trainer,
    model: OperatorModule,
    data: TrajectoryData,
    validation_error: float | None = None,
) -> Results:
    """Test a model, whose `val/nrmse` may be known."""
    splits, surrogate = data.splits, model.surrogate
    model.test_predictions = [] if trainer.world_size == 1 and splits.test.fits_in_memory else None
    model.eval()  # Lightning puts the mode back after its test, and more predictions follow.
    logged = trainer.test(model, datamodule=data, verbose=False)  # Empty if no batch is tested.
    kept, model.test_predictions = model.test_predictions or [], None
    whole = sum(map(len, kept)) == len(splits.test)

    test = splits.test.in_memory()
    evaluation = Evaluation.of(surrogate, test, splits.spacing, torch.cat(kept) if whole else None)
    scores = dict(logged[0]) if logged else {}
    headline = f"test/{surrogate.spec.score}"
    scores = {
        name: scores[name] for name in sorted(scores, key=lambda x: not x.startswith(headline))
    }
    scores |= _further_scores(surrogate, splits)
    surveyed = {  # In order of time, since a later split may be led in by an earlier one.
        "training": splits.train.spread(_SURVEYED),
        "validation": splits.validation.spread(_SURVEYED),
        "test": test,
    }
    known = Circumstances(
        validation_error=validation_error,
        linear_error=scores.get("test/linear_nrmse"),
        growth_rate=growth_rate(surrogate),
        stopped=model.stopped,
        operator=surrogate.operator,
    )
    verdict = judge(surrogate.spec, surveyed, torch.from_numpy(evaluation.prediction), known)
    operator = surrogate.operator
    constants = operator.constants() if isinstance(operator, HasConstants) else {}
    return Results(scores, evaluation, verdict, constants)


def _further_scores(surrogate: Surrogate, splits: Splits) -> dict[str, float]:
    scores: dict[str, float] = {}
    for name, samples in splits.more_tests.items():
        errors = standard_errors(surrogate.spec.names["response"], f"test/{name}/")
        other = Evaluation.of(surrogate, samples, splits.spacing_of(name))
        errors.update(*map(torch.from_numpy, (other.prediction, other.truth, other.counted)))
        scores |= {key: float(value) for key, value in errors.compute().items()}
    return scores


def print_results(results: Results) -> None:
    """Print the scores and the verdict, and name the test samples that are out of range."""
    scores, in_range = results.scores, results.evaluation.in_range
    width = max([_LABELS - 1, *map(len, scores)])
    for name, value in scores.items():
        print(f"{name:{width}} {value:.4g}")
    print(f"{'test samples':{width}} {len(in_range)}")
    for name, constant in results.constants.items():
        print(f"{name:{width}} {constant}")
    print_verdict(results.verdict, width + 1)
    if not in_range.all():
        print(f"lfno: warning: {describe_out_of_range(in_range)}", file=sys.stderr)


def print_verdict(verdict: Verdict, width: int = _LABELS) -> None:
    """Print the grade, and each finding. A log keeps a finding on one line, to be searched."""
    print(f"{'verdict':{width}}{verdict.grade}")
    for finding in verdict.findings:
        line = f"{'finding':{width}}{finding.text}"
        print(
            textwrap.fill(line, _LINE, subsequent_indent=" " * width)
            if sys.stdout.isatty()
            else line
        )

"""`--operator auto`: `picard`, and if that is not good LFNO too, alone or on its residual."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from lfno.errors import DivergenceError, InputError, LfnoError
from lfno.files import write_bytes
from lfno.inference.linearisation import growth_rate
from lfno.inference.surrogate import Surrogate
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.run import Run
from lfno.runs import auto_options, resume
from lfno.runs.auto_options import CORRECTION, EQUATION, NETWORK
from lfno.runs.experiment import Experiment
from lfno.runs.request import Option, Request
from lfno.runs.results import Report, draw_curve, publish, record
from lfno.runs.single import Fit, Reopen
from lfno.training import curve, tracking
from lfno.training.ranks import connect, on_rank_zero
from lfno.verdict import Circumstances, Grade, judge

log = logging.getLogger(__name__)

MARGIN = 0.9
"""LFNO wins below this share of `picard`'s validation error. Its best epoch is partly luck."""
WORTH_CORRECTING = 0.5  # An equation with a larger `val/nrmse` is a poor start for LFNO.
_SHARE_OF_THE_EQUATION = 0.5  # Of `max_time`.
_JUDGED = 2**22  # Values of each split that a grade is based on.


@dataclass
class _Attempt:
    """One operator's fit, with its metrics, or with why it has none."""

    name: str
    fit: Fit
    metrics: dict[str, Any]
    report: Report | None = None
    """Only on rank 0."""
    grade: Grade = "failed"
    """The verdict on the validation split. The test split has no say in what `auto` does."""
    failure: LfnoError | None = None

    @property
    def error(self) -> float:
        """The validation error, which is infinite if there is none."""
        value = self.metrics.get(f"val/{self.metrics.get('score')}")
        return math.inf if value is None else value

    def summary(self, *, with_cause: bool = True) -> str:
        """Say in a line how it went. A cause may quote the user's data."""
        if self.failure:
            return f"{self.name}: no model" + (f". {self.failure}" if with_cause else "")
        return (
            f"{self.name}: val/{self.metrics['score']} {self.error:.3g}, "
            f"{self.grade}, {self.metrics['train/seconds']:.0f} s"
        )


class Auto:
    """Fits each operator in a run folder within its own, and keeps a copy of the chosen model.

    Every rank takes the same steps. What rank 0 alone knows, it tells the others.
    """

    def __init__(self, request: Request, stored: Run | None, *, one_device: bool = False) -> None:
        auto_options.check_shared(request)
        self.request, self.resumes, self.one_device = request, stored is not None, one_device
        folder = stored.folder if stored else request.value("run_dir")
        name = "-".join(filter(None, map(request.chosen.get, ("task", "operator"))))
        self.run = Run(Path(folder)) if folder else Run.named(name)
        experiment = self._experiment(EQUATION, request.without("print_config"))
        self.config = auto_options.shared_config(experiment.as_dict(), request)
        if request.gives("print_config"):
            print(yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True), end="")
            raise SystemExit(0)
        resume.check_data(experiment.datamodule)
        self.seconds = _seconds_in(experiment.config.trainer.max_time)
        self.attempts: list[_Attempt] = []
        self.first = self._fit(experiment, _SHARE_OF_THE_EQUATION * self.seconds)

    def carry_out(self) -> tuple[Run, Surrogate]:
        """Return the finished run and the chosen surrogate."""
        first, run = self.first, self.run
        with first.holding(run, self.config, self.resumes), first.tracked(run, self.config):
            chosen = equation = self._attempt(EQUATION, first)
            if equation.grade != "good":
                network = self._attempt(*self._rival_of(equation))
                if network.failure and equation.failure:
                    raise network.failure
                if equation.failure or network.error < MARGIN * equation.error:
                    chosen = network
            if chosen.report:
                self._adopt(chosen, chosen.report)
        return run, chosen.fit.model.surrogate

    def _experiment(self, name: str, request: Request) -> Experiment:
        own = {"operator": name, "labels.operator": name}
        place = {"run_dir": self.run.folder / name, "ckpt_path": "last" if self.resumes else None}
        return Experiment(*resume.resolve(request.with_options(own | place)))

    def _fit(self, experiment: Experiment, seconds: float) -> Fit:
        if seconds < math.inf:
            experiment.limit_time(seconds)
        parts = [*(attempt.fit.run for attempt in self.attempts), Run(experiment.config.run_dir)]
        callbacks = [Reopen(self.run, self.config), _JoinCurves(self.run, parts)]
        return Fit(experiment, one_device=self.one_device, callbacks=callbacks)

    def _rival_of(self, equation: _Attempt) -> tuple[str, Fit]:
        """Return LFNO's fit: on the residual if the equation explains most of a rig's response."""
        first, metrics = equation.fit, equation.metrics
        is_a_start = (
            "fields" not in first.experiment.datamodule.tags
            and equation.grade == "rough"
            and (metrics["val/nrmse"] or math.inf) < WORTH_CORRECTING
            and on_rank_zero(first.run.best.exists)
        )
        name = CORRECTION if is_a_start else NETWORK
        if first.trainer.is_global_zero:
            log.info("auto: %s. Next: %s", equation.summary().rstrip("."), name)
        request = replace(self.request, options=(Option("config", self.config),))
        if is_a_start and not on_rank_zero(Run(self.run.folder / name).last.exists):
            request = request.with_options({"model.picard_path": first.run.folder.absolute()})
        spent = min(metrics.get("train/seconds", 0), _SHARE_OF_THE_EQUATION * self.seconds)
        fit = self._fit(self._experiment(name, request), self.seconds - spent)
        if isinstance(logger := first.trainer.logger, tracking.EpochLogger):
            fit.trainer.logger = logger
            logger.earlier = curve.reached(_curves([first.run]))
        return name, fit

    def _attempt(self, name: str, fit: Fit) -> _Attempt:
        """Fit an operator, or go on with it. One that has finished is only tested again."""
        connect(fit.trainer)
        is_done = on_rank_zero(lambda: self._is_done(name, fit))
        attempt = _Attempt(name, fit, {})
        self.attempts.append(attempt)
        is_fresh = not on_rank_zero(fit.run.last.exists)
        try:
            fit.prepare()
            with fit.folder_held(), fit.explained(self.run):
                fit.identify()
                is_fresh = False
                if is_done:
                    fit.recall()
                else:
                    fit.train()
                attempt.report = report = fit.test()
                if report:
                    fit.run.write_metrics(report.metrics)
        except (InputError, DivergenceError) as error:
            if isinstance(error, InputError) and not is_fresh:  # The options are at fault.
                raise
            attempt.failure = error
        else:
            attempt.metrics = on_rank_zero(lambda: report.metrics if report else {})
            attempt.grade = on_rank_zero(lambda: _grade_on_validation(fit))
        return attempt

    def _is_done(self, name: str, fit: Fit) -> bool:
        """New options act on the last fit that has begun, and leave those before it alone."""
        rivals = [Run(self.run.folder / other) for other in (NETWORK, CORRECTION) if other != name]
        has_a_rival = any(rival.has_config() for rival in rivals)
        return fit.run.metrics.exists() and (has_a_rival or not fit.has_new_options())

    def _adopt(self, chosen: _Attempt, report: Report) -> None:
        """Give the run the chosen model, its results, and the costs and curves of every fit."""
        run, source = self.run, chosen.fit.run
        for path in (source.best, source.last, source.picture("prediction")):
            if path.exists():
                write_bytes(run.folder / path.name, path.read_bytes())
        curve.write(run.curve, _curves([attempt.fit.run for attempt in self.attempts]))
        draw_curve(run, chosen.metrics["score"])
        totals: dict[str, Any] = {"auto/chosen": chosen.name}
        for cost in ("train/seconds", "train/steps"):
            totals[cost] = sum(attempt.metrics.get(cost, 0) for attempt in self.attempts)
        whole, shareable = (
            totals | {"auto/tried": [x.summary(with_cause=is_private) for x in self.attempts]}
            for is_private in (True, False)
        )
        report = replace(
            report, metrics=report.metrics | whole, shareable=report.shareable | shareable
        )
        record(run, chosen.fit.model.surrogate, report.metrics)
        publish(report, self.first.trainer, run, self.config)


def _grade_on_validation(fit: Fit) -> Grade:
    surrogate, splits = fit.model.surrogate, fit.experiment.datamodule.splits
    validation = splits.validation.spread(_JUDGED)
    prediction = torch.from_numpy(Evaluation.of(surrogate, validation, splits.spacing).prediction)
    known = Circumstances(growth_rate=growth_rate(surrogate), operator=surrogate.operator)
    data = {"training": splits.train.spread(_JUDGED), "test": validation}
    return judge(surrogate.spec, data, prediction, known).grade


def _seconds_in(max_time: Any) -> float:
    seconds = Timer(max_time).time_remaining()
    return math.inf if seconds is None else seconds


def _curves(parts: list[Run]) -> curve.Curve:
    return curve.joined([part.read_curve() for part in parts if part.curve.exists()])


class _JoinCurves(Callback):
    """Keeps a run's curve up to date with those of its parts, since a sweep watches it."""

    def __init__(self, run: Run, parts: list[Run]) -> None:
        self.run, self.parts = run, parts

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            curve.write(self.run.curve, _curves(self.parts))

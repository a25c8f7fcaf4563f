"""The study of a sweep file: Optuna's samplers draw its trials, and its pruner stops weak ones."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from optuna.distributions import distribution_to_json
from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, Trial, TrialState

from lfno.errors import InputError
from lfno.files import write_bytes
from lfno.reporting.run import Run
from lfno.runs.request import Option, Request
from lfno.sweeps.space import Sweep
from lfno.sweeps.study import Job, Outcome, Study

FORMAT = 2
_RANDOM_TRIALS = 6  # Before a Bayesian search has enough to model.
_FEWEST_AT_A_RUNG = 3  # A trial is not stopped for losing to a single rival.


class Search(Study):
    """Up to `count` trials of a sweep, in a folder that holds no other sweep's."""

    def __init__(self, folder: Path, sweep: Sweep, count: int) -> None:
        self.sweep, self.count, self.metric = sweep, count, sweep.metric
        self._factor = max(2, round(sweep.eta))
        pruner = SuccessiveHalvingPruner(min_resource=1, reduction_factor=self._factor)
        super().__init__(folder / ".sweep", sweep.goal, pruner)
        self._points = sweep.grid() if sweep.method == "grid" else []
        with self.turn():
            if self.optuna.get_trials(states=[TrialState.WAITING]):
                self.optuna.ask()  # Its agent died between queueing and starting it.
            self._open()

    def run(self, trial: Trial | FrozenTrial) -> Run:
        """Return a trial's run folder."""
        return Run(self.folder / f"trial-{trial.number:03}")

    def options(self, trial: Trial | FrozenTrial) -> dict[str, Any]:
        """Return a trial's swept options."""
        drawn, parameters = trial.params, self.sweep.parameters.items()
        return {name: x.value(drawn[name]) for name, x in parameters if name in drawn}

    def metric_of(self, run: Run) -> str:
        """Return the sweep's metric, which by default is the validation error that a fit lowers."""
        return self.metric or f"val/{run.read_score()}"

    def claim(self) -> Job | None:
        """Take over a trial whose agent has died, or else draw a new one."""
        with self.turn():
            for number in [x.number for x in self.trials() if x.state == TrialState.RUNNING]:
                if lock := self.try_lock(number):
                    if not (trial := self.trials()[number]).state.is_finished():
                        return self._job(self.reopened(trial), lock)
                    lock.release()  # Its agent has just finished it.
            if (number := len(self.trials())) >= self.count:
                return None
            new = self._ask(self._points[number] if self._points else None)
            return self._job(new, self.try_lock(number))

    def _job(self, trial: Trial, lock: Any) -> Job:
        self._draw(trial)
        # The fit checks these, so that a wrong value fails only its own trial.
        swept = [Option(*item) for item in self.options(trial).items()]
        fixed = Request().with_words(self.sweep.arguments)
        request = Request(fixed.chosen, (*fixed.options, *swept))
        return Job(trial, request, self.run(trial), lock)

    def _ask(self, point: dict[str, Any] | None) -> Trial:
        """Return a new trial, which is to lie at a point if one is given."""
        if point is not None:
            self.optuna.enqueue_trial(point)
        return self.optuna.ask()

    def _draw(self, trial: Trial) -> None:
        """Give a trial the values that it lacks."""
        seed = trial.number  # So that neither another agent nor a later command repeats a draw.
        if self.sweep.method == "bayes":
            self.optuna.sampler = TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        else:
            self.optuna.sampler = RandomSampler(seed)
        for name, parameter in self.sweep.parameters.items():
            parameter.suggest(trial, name)

    def result(self, job: Job) -> Outcome:
        self._report_rungs(job.trial)  # Later trials are held against it.
        metric = self.metric_of(job.run)
        value = job.run.read_metrics().get(metric)
        if not isinstance(value, int | float) or math.isnan(value):
            history = self._history(job.run)
            value = float(history[-1]) if len(history) else math.nan
        if math.isnan(value):
            return Outcome("failed", note=f"it has no metric {metric}")
        return Outcome("finished", value)

    def is_hopeless(self, job: Job) -> bool:
        return self._report_rungs(job.trial)

    def _report_rungs(self, trial: Trial) -> bool:
        """Tell the pruner of the rungs that a trial has newly passed, and return its verdict."""
        if not self.sweep.rungs:
            return False
        history, hopeless = self._history(self.run(trial)), False
        known = self.trials()[trial.number].intermediate_values
        for rung, epoch in enumerate(self.sweep.rungs):
            step = self._factor**rung  # The pruner's own rungs are these powers.
            if epoch > len(history) or step in known or math.isnan(history[epoch - 1]):
                continue
            trial.report(float(history[epoch - 1]), step)
            arrived = sum(step in other.intermediate_values for other in self.trials())
            hopeless = trial.should_prune() and arrived >= _FEWEST_AT_A_RUNG
        return hopeless

    def _history(self, run: Run) -> np.ndarray:
        """Return the best value of the metric so far, epoch by epoch."""
        column: Any = run.read_curve().get(self.metric_of(run), []) if run.curve.exists() else []
        best = np.fmin if self.sweep.goal == "minimize" else np.fmax
        return best.accumulate(np.array(column))

    def _open(self) -> None:
        """Note which sweep the folder holds, or check that it is this one."""
        path = self.records / "sweep.json"
        stored = json.loads(path.read_bytes()) if path.exists() else self._identity()
        if stored["format"] > FORMAT:
            raise InputError(f"{self.folder} has format {stored['format']}. Upgrade lfno.")
        self.metric = self.metric or stored["goal"][0]  # Format 1 had another default.
        if stored | {"format": FORMAT} != self._identity():
            raise InputError(f"{self.folder} holds another sweep. Choose another `--output`.")
        if stored["format"] == 1:
            self._import_format_1()
        write_bytes(path, json.dumps(self._identity()).encode())

    def _identity(self) -> dict[str, Any]:
        sweep = self.sweep
        identity = {
            "format": FORMAT,
            "method": sweep.method,
            "arguments": sweep.arguments,
            "goal": [self.metric, 1 if sweep.goal == "minimize" else -1],
            "parameters": {
                name: [json.loads(distribution_to_json(x.distribution)), x.values, x.step]
                for name, x in sweep.parameters.items()
            },
        }
        return json.loads(json.dumps(identity, default=str))

    def _import_format_1(self) -> None:
        """Enter the trials that were each a JSON file. An import that is broken off goes on."""
        for path in sorted(self.records.glob("[0-9]*.json"), key=lambda x: int(x.stem)):
            old, trials = json.loads(path.read_bytes()), self.trials()
            if old["number"] >= len(trials):
                trial = self._ask(old["drawn"])
            elif trials[old["number"]].state.is_finished():
                continue
            else:
                trial = self.reopened(trials[old["number"]])
            self._draw(trial)
            self._report_rungs(trial)
            self.record(trial, Outcome(old["state"], old["value"], old["note"]))

"""A sweep's trials on disk. Each is written once before it starts, so none is lost or repeated."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optuna
from filelock import BaseFileLock, FileLock, Timeout
from optuna.trial import TrialState, create_trial

from lfno.errors import InputError
from lfno.files import write_bytes
from lfno.reporting.run import Run
from lfno.sweeps.space import Sweep

FORMAT = 1


@dataclass
class Trial:
    """One fit of a sweep."""

    number: int
    drawn: dict[str, Any]
    state: Literal["running", "finished", "stopped", "failed"] = "running"
    value: float | None = None
    note: str = ""


class Ledger:
    """Hands trials out to agents, in this process or in others. A claim ends with its process."""

    def __init__(self, folder: Path, sweep: Sweep, count: int) -> None:
        self.folder, self.sweep, self.count = folder, sweep, count
        self.records = folder / ".sweep"
        self.records.mkdir(parents=True, exist_ok=True)
        identity = {"format": FORMAT, "method": sweep.method, "arguments": sweep.arguments}
        identity["goal"] = [sweep.metric, sweep.sign]
        identity["parameters"] = {
            name: [
                json.loads(optuna.distributions.distribution_to_json(x.distribution)),
                x.values,
                x.step,
            ]
            for name, x in sweep.parameters.items()
        }
        with self._lock("sweep"):
            if not (path := self.records / "sweep.json").exists():
                _write(path, identity)
            if json.loads(path.read_bytes()) != json.loads(json.dumps(identity, default=str)):
                raise InputError(f"{folder} holds another sweep. Choose another `--output`.")

    def run(self, trial: Trial) -> Run:
        """Return a trial's run folder."""
        return Run(self.folder / f"trial-{trial.number:03}")

    def options(self, trial: Trial) -> dict[str, Any]:
        """Return a trial's swept options."""
        return {name: self.sweep.parameters[name].value(x) for name, x in trial.drawn.items()}

    def trials(self) -> list[Trial]:
        """Return every trial so far."""
        stored = (Trial(**json.loads(x.read_bytes())) for x in self.records.glob("[0-9]*.json"))
        return sorted(stored, key=lambda trial: trial.number)

    def record(self, trial: Trial) -> None:
        """Write a trial's state."""
        _write(self.records / f"{trial.number}.json", asdict(trial))

    def claim(self) -> tuple[Trial, BaseFileLock] | None:
        """Return a trial whose agent has died, or else a new one, with the lock that holds it."""
        with self._lock("sweep"):
            trials = self.trials()
            for trial in (x for x in trials if x.state == "running"):
                try:
                    (lock := self._lock(trial.number)).acquire(blocking=False)
                except Timeout:
                    continue
                if self.trials()[trial.number].state == "running":
                    return trial, lock
                lock.release()
            if len(trials) >= self.count:
                return None
            trial = Trial(len(trials), self._draw(trials))
            (lock := self._lock(trial.number)).acquire()
            self.record(trial)
            return trial, lock

    def history(self, trial: Trial) -> np.ndarray:
        """Return the best value of the metric so far, epoch by epoch, signed to be minimised."""
        run = self.run(trial)
        column: Any = run.read_curve().get(self.sweep.metric, []) if run.curve.exists() else []
        return np.fmin.accumulate(self.sweep.sign * np.array(column))

    def should_stop(self, trial: Trial) -> bool:
        """Whether, at the last rung it passed, a trial was outside the best share of the others."""
        own = self.history(trial)
        if not (passed := [rung for rung in self.sweep.rungs if rung <= len(own)]):
            return False
        others = (self.history(x) for x in self.trials() if x.number != trial.number)
        rivals = [x[passed[-1] - 1] for x in others if len(x) >= passed[-1]]
        if len(rivals) < 2:
            return False
        return bool(own[-1] > np.nanquantile(rivals, 1 / self.sweep.eta))

    def _draw(self, trials: list[Trial]) -> dict[str, Any]:
        sweep, seed = self.sweep, len(trials)
        if sweep.method == "grid":
            return sweep.grid()[len(trials)]
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        bayes = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
        sampler = bayes if sweep.method == "bayes" else optuna.samplers.RandomSampler(seed)
        study = optuna.create_study(sampler=sampler)
        space = {name: parameter.distribution for name, parameter in sweep.parameters.items()}
        for trial in trials:  # One that failed, or is still running, is a place to keep away from.
            value = math.inf if trial.value is None else sweep.sign * trial.value
            study.add_trial(
                create_trial(
                    state=TrialState.COMPLETE, value=value, params=trial.drawn, distributions=space
                )
            )
        return study.ask(space).params

    def _lock(self, name: str | int) -> BaseFileLock:
        return FileLock(self.records / f"{name}.lock")


def _write(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, json.dumps(content, default=str).encode())

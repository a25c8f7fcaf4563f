"""A folder of fits as an Optuna study, which several agents can share and resume."""

import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import optuna
from filelock import BaseFileLock, FileLock, Timeout
from optuna.pruners import BasePruner
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from lfno.reporting.run import Run
from lfno.runs.request import Request
from lfno.sweeps.space import Goal


class Outcome(NamedTuple):
    """How a trial stands. A failure's `note` is its message."""

    state: Literal["running", "finished", "stopped", "failed"]
    value: float | None = None
    note: str = ""

    @classmethod
    def of(cls, trial: FrozenTrial) -> "Outcome":
        """Return what a study knows of one of its trials."""
        if not trial.state.is_finished():
            return cls("running")
        if "failure" in trial.user_attrs:
            return cls("failed", note=trial.user_attrs["failure"])
        return cls("stopped" if trial.state == TrialState.PRUNED else "finished", trial.value)


@dataclass(frozen=True)
class Job:
    """One trial's fit. Its lock keeps other agents off, and ends with the process that holds it."""

    trial: Trial
    request: Request
    run: Run
    lock: BaseFileLock


class Study(ABC):
    """The trials of a folder. A subclass says which fit comes next, and what its result is."""

    def __init__(
        self, records: Path, direction: Goal = "minimize", pruner: BasePruner | None = None
    ) -> None:
        self.folder, self.records = records.parent, records
        records.mkdir(parents=True, exist_ok=True)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        journal = records / "optuna.log"
        # Optuna's own lock is a file that outlives a killed process.
        lock = FileLock(records / "optuna.lock")
        with lock:
            _drop_half_written_line(journal)
        self.optuna = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(journal), lock)),  # type: ignore[arg-type]
            study_name="lfno",
            direction=direction,
            pruner=pruner,
            load_if_exists=True,
        )

    @abstractmethod
    def claim(self) -> Job | None:
        """Return the next fit for this agent, or None if none is left."""

    @abstractmethod
    def result(self, job: Job) -> Outcome:
        """Return the outcome of a fit that ran to its end."""

    def is_hopeless(self, job: Job) -> bool:
        """Whether a running fit is so far behind the others that it should stop."""
        return False

    def trials(self) -> list[FrozenTrial]:
        """Return every trial so far, of every agent."""
        return self.optuna.get_trials(deepcopy=False)

    def record(self, trial: Trial, outcome: Outcome) -> None:
        """End a trial. One that is still running stays to be resumed."""
        if outcome.state == "finished":
            self.optuna.tell(trial, outcome.value)
        elif outcome.state == "stopped":
            if outcome.value is not None:  # A pruned trial's value is the last one reported.
                reported = self.trials()[trial.number].last_step or 0
                trial.report(outcome.value, reported + 1)
            self.optuna.tell(trial, state=TrialState.PRUNED)
        elif outcome.state == "failed":
            # Samplers ignore a trial in the state FAIL, and would try the same place again.
            minimises = self.optuna.direction == optuna.study.StudyDirection.MINIMIZE
            trial.set_user_attr("failure", outcome.note)
            self.optuna.tell(trial, math.inf if minimises else -math.inf)

    def turn(self) -> BaseFileLock:
        """Return the lock under which one agent at a time adds a trial."""
        return FileLock(self.records / "sweep.lock")

    def try_lock(self, name: str | int) -> BaseFileLock | None:
        """Return a trial's lock, held, or None if another agent has it."""
        lock = FileLock(self.records / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def reopened(self, trial: FrozenTrial) -> Trial:
        """Return a running trial that its agent has left, for this one to go on with."""
        return Trial(self.optuna, trial._trial_id)


def _drop_half_written_line(journal: Path) -> None:
    """A full disk may leave one, and the next entry would then spoil the journal."""
    content = journal.read_bytes() if journal.exists() else b""
    if content and not content.endswith(b"\n"):
        os.truncate(journal, content.rfind(b"\n") + 1)

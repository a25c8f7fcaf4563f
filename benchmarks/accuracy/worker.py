"""A process that fits one case after another on one thread, and is replaced if it dies."""

import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from accuracy.case import Array, Case

PEERS = ("arx", "subspace")
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
MEMORY_INTERVAL = 0.1  # Seconds between two looks at the worker's memory.


@dataclass
class Outcome:
    """What came of one fit. A held-out part that has no prediction failed."""

    seconds: float = 0.0
    megabytes: float = 0.0
    predictions: dict[str, list[Array]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, under `fit` or under a held-out part's name."""
    notes: dict[str, Any] = field(default_factory=dict)


class CpuBudget(event.Listener):
    """A countdown of CPU time that ends the process, even within a kernel.

    It pauses while numba compiles or loads kernels, which only the first case would pay for.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds, self.paused = seconds, []
        signal.setitimer(signal.ITIMER_PROF, seconds)

    def on_start(self, _: event.Event) -> None:
        self.paused.append(signal.setitimer(signal.ITIMER_PROF, 0)[0])

    def on_end(self, _: event.Event) -> None:
        signal.setitimer(signal.ITIMER_PROF, self.paused.pop())

    def used(self) -> float:
        return self.seconds - signal.getitimer(signal.ITIMER_PROF)[0]


def _fitter(operator: str, seed: int, folder: Path) -> Callable[[Case], Any]:
    if operator in PEERS:
        from accuracy import peers

        return {"arx": peers.Arx, "subspace": peers.Subspace}[operator]
    from accuracy.fitting import Fitted

    return partial(Fitted, operator=operator, seed=seed, folder=folder)


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _attempt(fit: Callable[[Case], Any], case: Case, limit: float) -> Outcome:
    budget = CpuBudget(limit)
    with event.install_listener("numba:compiler_lock", budget):
        try:
            model = fit(case)
        except Exception as error:
            return Outcome(budget.used(), failures={"fit": _cause(error)})
    outcome = Outcome(budget.used(), notes=model.notes())
    CpuBudget(limit)  # Predictions are not timed, but must not hang either.
    for name, records in case.held_out.items():
        try:
            predictions = model.predict(records)
            if not all(np.isfinite(x).all() for x in predictions):
                raise FloatingPointError("The prediction is not finite.")
            outcome.predictions[name] = predictions
        except Exception as error:
            outcome.failures[name] = _cause(error)
    return outcome


def _serve(connection: Connection, code: Path) -> None:
    sys.path.insert(0, str(code))
    # What a fit prints is dropped, since it could show how a test went.
    with Path(os.devnull).open("w") as silence, redirect_stdout(silence):
        while True:
            case, operator, seed, limit, folder = connection.recv()
            fit = _fitter(operator, seed, folder)
            with redirect_stderr(silence):
                outcome = _attempt(fit, case, limit)
            signal.setitimer(signal.ITIMER_PROF, 0)
            connection.send(outcome)


class Worker:
    """Fits cases with the lfno of the checkout `code`, each within `limit` CPU seconds."""

    def __init__(self, code: Path, limit: float) -> None:
        self.code, self.limit = code.resolve(), limit
        os.environ.update(ONE_THREAD)
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, self.code), daemon=True)
        self.process.start()
        theirs.close()

    def close(self) -> None:
        self.process.kill()
        self.process.join()

    def _megabytes(self) -> float:
        resident_pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def fit(self, case: Case, operator: str, seed: int) -> Outcome:
        """Fit a case and predict its held-out parts."""
        with tempfile.TemporaryDirectory(prefix="lfno-suite-") as folder:
            self.connection.send((case, operator, seed, self.limit, Path(folder)))
            peak = self._megabytes()
            while not self.connection.poll(MEMORY_INTERVAL):
                peak = max(peak, self._megabytes())
            try:
                outcome = self.connection.recv()
            except EOFError:
                outcome = self._replace_dead()
        outcome.megabytes = peak
        # The folder is gone, and its random name would differ in every stored result.
        outcome.failures = {k: x.replace(folder, ".") for k, x in outcome.failures.items()}
        return outcome

    def _replace_dead(self) -> Outcome:
        self.process.join()
        status = self.process.exitcode
        if status >= 0:
            raise SystemExit("The worker stopped outside a fit, for the reason above.")
        cause = "out of time" if -status == signal.SIGPROF else signal.strsignal(-status)
        self._start()
        return Outcome(self.limit, failures={"fit": cause})

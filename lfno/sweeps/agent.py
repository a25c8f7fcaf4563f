"""One agent: it fits trial after trial, each in a process of its own."""

import os
import signal
import subprocess
import sys
from threading import Event

from lfno.options import as_words
from lfno.sweeps.ledger import Ledger, Trial

_INTERRUPTED = {128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGTERM}
_POLL_SECONDS = 0.5


def work(ledger: Ledger, threads: int, stop: Event) -> None:
    """Fit trials until none is left, or `stop` is set. An interrupted trial stays to be resumed."""
    while not stop.is_set() and (claimed := ledger.claim()):
        trial, lock = claimed
        try:
            _fit(ledger, trial, threads, stop)
            ledger.record(trial)
        finally:
            lock.release()
        if trial.state != "running":
            result = (
                trial.note if trial.value is None else f"{ledger.sweep.metric} {trial.value:.4g}"
            )
            print(f"trial {trial.number} {trial.state}: {result}", flush=True)


def _fit(ledger: Ledger, trial: Trial, threads: int, stop: Event) -> None:
    run, sweep = ledger.run(trial), ledger.sweep
    while run.is_busy():  # The fit of an agent that was killed may still be going.
        if stop.wait(_POLL_SECONDS):
            return
    log = run.folder.with_suffix(".log")
    if not run.metrics.exists():
        options = ledger.options(trial) | {"run_dir": run.folder, "ckpt_path": "last"}
        command = [sys.executable, "-P", "-m", "lfno", "fit", *sweep.arguments, *as_words(options)]
        settings = {"OMP_NUM_THREADS": str(threads), "WANDB_RUN_GROUP": ledger.folder.name}
        with log.open("ab") as file:
            fit = subprocess.Popen(command, stdout=file, stderr=file, env=settings | os.environ)
        while fit.poll() is None:
            hopeless = not stop.wait(_POLL_SECONDS) and ledger.should_stop(trial)
            if hopeless or stop.is_set():
                fit.terminate()
                fit.wait()
            if hopeless and not run.metrics.exists():
                trial.state, trial.value = "stopped", sweep.sign * float(ledger.history(trial)[-1])
                return
        if not run.metrics.exists() and (stop.is_set() or fit.returncode in _INTERRUPTED):
            stop.set()
            return
    if not run.metrics.exists():
        lines = log.read_text(errors="replace").strip().splitlines() or ["no output"]
        errors = [line for line in lines if line.startswith("lfno: error: ")] or lines
        trial.state, trial.note = "failed", errors[-1].removeprefix("lfno: error: ")
    elif (value := run.read_metrics().get(sweep.metric)) is not None and value == value:
        trial.state, trial.value = "finished", value
    elif len(history := ledger.history(trial)):
        trial.state, trial.value = "finished", sweep.sign * float(history[-1])
    else:
        trial.state, trial.note = "failed", f"it has no metric {sweep.metric}"

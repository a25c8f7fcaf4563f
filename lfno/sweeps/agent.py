"""Agents, which fit a study's trials one after another."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from threading import Event

import torch

from lfno.errors import LfnoError
from lfno.options import as_words
from lfno.runs.request import Request
from lfno.sweeps.study import Job, Outcome, Study

_INTERRUPTED = {128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGTERM}
_POLL_SECONDS = 0.5
_ERROR = "lfno: error: "

Fit = Callable[[Job], Outcome | None]
"""Runs a job's fit, and returns why it ended early if it did."""


def work(study: Study, fit: Fit) -> Iterator[tuple[Job, Outcome]]:
    """Start or resume trials and yield each as it ends, until none is left or one breaks off."""
    while job := study.claim():
        try:
            early_end = None if job.run.metrics.exists() else fit(job)
            outcome = early_end or study.result(job)
            study.record(job.trial, outcome)
        finally:
            job.lock.release()
        if outcome.state == "running":
            return
        yield job, outcome


def fit_here(job: Job) -> Outcome | None:
    """Fit in this process, which saves starting one. DDP would start the whole command again."""
    from lfno.runs.fit import fit_run
    from lfno.runs.single import SeveralDevicesError

    try:
        fit_run(_in_its_folder(job), one_device=True)
    except SeveralDevicesError:
        raise
    except (LfnoError, ValueError, RuntimeError) as error:
        return Outcome("failed", note=str(error))
    return None


def work_in_parallel(study: Study, agents: int, show: Callable[[Job, Outcome], None]) -> None:
    """Have several agents fit at once, each trial in a process of its own."""
    stop, threads = Event(), max(1, torch.get_num_threads() // agents)

    def agent() -> None:
        for job, outcome in work(study, partial(_fit_apart, study, threads, stop)):
            show(job, outcome)

    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with ThreadPoolExecutor(agents) as pool:
        working = [pool.submit(agent) for _ in range(agents)]
        try:
            wait(working, return_when=FIRST_EXCEPTION)
            interrupted = stop.is_set()
        finally:
            stop.set()
            signal.signal(signal.SIGTERM, before)
    for each in working:
        each.result()
    if interrupted:
        raise LfnoError("The sweep was interrupted. Run the same command to resume it.")


def _fit_apart(study: Study, threads: int, stop: Event, job: Job) -> Outcome | None:
    """Fit in another process, until it ends, falls hopelessly behind, or `stop` is set."""
    run, log = job.run, job.run.folder.with_suffix(".log")
    while run.is_busy() and not stop.is_set():  # The fit of a killed agent may still be going.
        stop.wait(_POLL_SECONDS)
    if run.metrics.exists():
        return None
    if stop.is_set():
        return Outcome("running")
    settings = {"OMP_NUM_THREADS": str(threads), "WANDB_RUN_GROUP": study.folder.name}
    process, hopeless = _start(_in_its_folder(job), log, settings), False
    try:
        while process.poll() is None and not hopeless and not stop.wait(_POLL_SECONDS):
            hopeless = study.is_hopeless(job)
    finally:
        process.terminate()
        process.wait()
    if run.metrics.exists():
        return None
    if hopeless:
        return Outcome("stopped")
    if stop.is_set() or process.returncode in _INTERRUPTED:
        stop.set()
        return Outcome("running")
    return Outcome("failed", note=_last_error(log))


def _in_its_folder(job: Job) -> Request:
    return job.request.with_options({"run_dir": job.run.folder, "ckpt_path": "last"})


def _start(request: Request, log: Path, settings: dict[str, str]) -> subprocess.Popen[bytes]:
    words = [*as_words(request.chosen), *request.words()]
    with log.open("ab") as file:
        command = [sys.executable, "-P", "-m", "lfno", "fit", *words]
        return subprocess.Popen(command, stdout=file, stderr=file, env=settings | os.environ)


def _last_error(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines() or ["no output"]
    errors = [line for line in lines if line.startswith(_ERROR)] or lines
    return errors[-1].removeprefix(_ERROR)

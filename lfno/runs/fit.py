"""Where every fit starts: the command line, `lfno.fit`, grids and sweeps."""

import logging

import joblib
import torch

from lfno.core.neighbours import sharing_cores
from lfno.inference.surrogate import Surrogate
from lfno.reporting.run import Run
from lfno.runs import auto_options, resume
from lfno.runs.auto import Auto
from lfno.runs.experiment import Experiment
from lfno.runs.request import Request
from lfno.runs.results import publish
from lfno.runs.single import Fit


def fit_run(request: Request, *, one_device: bool = False) -> tuple[Run, Surrogate]:
    """Return the finished run and its best surrogate. Wrong options leave no folder behind."""
    _show_log()
    _keep_to_the_quota()
    with sharing_cores():
        return _carry_out(request, one_device=one_device)


def _carry_out(request: Request, *, one_device: bool) -> tuple[Run, Surrogate]:
    request, stored = resume.resolve(request)
    request = auto_options.settled(request, stored)
    if auto_options.is_auto(request):
        return Auto(request, stored, one_device=one_device).carry_out()
    fit = Fit(Experiment(request, stored), one_device=one_device)
    fit.prepare()
    with fit.folder_held(), fit.tracked(fit.run, fit.config), fit.explained(fit.run):
        fit.identify()
        fit.train()
        if report := fit.test():
            publish(report, fit.trainer, fit.run, fit.config)
    return fit.run, fit.model.surrogate


def _keep_to_the_quota() -> None:
    """Torch counts the host's cores, of which a container may have only a few."""
    if (allowed := joblib.cpu_count()) < torch.get_num_threads():
        torch.set_num_threads(allowed)


class _LogLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return f"lfno: warning: {text}" if record.levelno == logging.WARNING else text


def _show_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogLine())
    logger = logging.getLogger("lfno")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)

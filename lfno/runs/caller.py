"""A fit within somebody else's program, which must find its process as it left it."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.seed import isolate_rng

_VARIABLES = "PL_GLOBAL_SEED", "PL_SEED_WORKERS", "OMP_NUM_THREADS", "CUBLAS_WORKSPACE_CONFIG"
_LOGGERS = "lfno", "lightning.pytorch", "lightning.fabric"


@contextmanager
def state_restored() -> Iterator[None]:
    """Afterwards, restore the random generators and the global settings that a fit changes."""
    with ExitStack() as undo:
        # Reading a GPU's generator would start CUDA, after which no rank can be forked.
        undo.enter_context(isolate_rng(include_cuda=torch.cuda.is_initialized()))
        undo.enter_context(warnings.catch_warnings())
        for name in _VARIABLES:
            undo.callback(_set_variable, name, os.environ.get(name))
        attributes = [
            (logging, "raiseExceptions"),
            (rank_zero_only, "rank"),
            (torch.backends.cudnn, "benchmark"),
        ]
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            attributes += [(logger, "handlers"), (logger, "propagate")]
        for owner, name in attributes:
            undo.callback(setattr, owner, name, getattr(owner, name))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value

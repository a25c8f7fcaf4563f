"""Whole fits on a GPU, beside the same fits on the machine's cores."""

import torch

from sections.solvers import fitted

_FITS = (
    ("duffing_c05", "lfno"),
    ("duffing_c05", "fno"),
    ("duffing_c05", "lno"),
    ("gray_scott", "lfno"),
    ("navier_stokes", "lfno"),
)
_EPOCHS = 4
_WAYS = {
    "default": {"trainer.accelerator": "gpu"},
    "no graph": {"trainer.accelerator": "gpu", "model.compile": False},
    "CPU": {"trainer.accelerator": "cpu"},
}


def gpu(device: torch.device) -> None:
    """Milliseconds a step in short fits, validation included, and their test errors."""
    if device.type != "cuda":
        print("It needs `--device cuda`.")
        return
    for task, operator in _FITS:
        cells = []
        for name, options in _WAYS.items():
            options = options | {"model.stepping": task == "navier_stokes"}
            fitted(task, operator, options | {"trainer.max_steps": 3})  # Loads the kernels.
            metrics = fitted(task, operator, options | {"trainer.max_epochs": _EPOCHS}).metrics
            step = 1e3 * metrics["train/seconds"] / metrics["train/steps"]
            cells.append(f"{name} {step:.1f} ms, {metrics['test/rel_l2']:.2g}")
        print(f"{f'{operator}, {task}':28}", " | ".join(cells), flush=True)

"""`lfno.fit`: the fit command, for a notebook."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from datamodules import TrajectoryData
from datamodules.records.reading import Reading
from lfno.core.grid import Spacing
from lfno.data import ROLES
from lfno.errors import InputError
from lfno.inference.surrogate import Surrogate
from lfno.reporting.run import Run
from lfno.runs import caller, presets
from lfno.runs.fit import fit_run
from lfno.runs.request import Request


def fit(
    forcing: ArrayLike | None = None,
    response: ArrayLike | None = None,
    *,
    spacing: Spacing | float | None = None,
    initial: ArrayLike | None = None,
    parameters: ArrayLike | None = None,
    axes: str | None = None,
    data: TrajectoryData | None = None,
    task: str | None = None,
    operator: str | type[nn.Module] | None = None,
    recipe: str = "tuned",
    run_dir: str | PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Surrogate:
    """Fit a surrogate as `lfno fit` does, write its run folder, and return it with its `metrics`.

    Args:
        forcing: (sample, channel, time, *space). One channel, or one record, needs no axis.
        response: Shaped alike. Records of unequal length are lists, with an array for each.
        spacing: The step in time, then along each space axis.
        initial: (sample, channel, *space).
        parameters: (sample, channel).
        axes: Another axis order, such as "time,channel".
        data: A data module, in place of the arrays.
        task: A shipped task, in place of either.
        operator: A shipped operator's name, or your own class. By default `auto`, and `picard`
            for a shipped task or a lone checkpoint.
        recipe: `tuned` or `paper`.
        run_dir: The run folder. By default a new one under logs/.
        options: Any options of the command, as in {"trainer.max_epochs": 10}.
    """
    pairs = zip(ROLES, (forcing, initial, parameters, response), strict=True)
    arrays = {role: values for role, values in pairs if values is not None}
    if sum(map(bool, (arrays, data, task))) != 1:
        raise InputError("Give a `response` with any inputs, or else a `data` module, or a `task`.")
    options = options or {}
    chosen = {"recipe": recipe} | _operator(operator, task, options.get("ckpt_path"))
    steps = None if spacing is None else np.atleast_1d(spacing).tolist()
    source = {"task": task} if task else {"data": "datamodules.ArrayData"}
    request = Request(source=data or (arrays, Reading(steps, axes))).with_options(
        {**chosen, "run_dir": run_dir, **source, **options}
    )
    with caller.state_restored():
        _, surrogate = fit_run(request)
    return surrogate.cpu().eval()


def _operator(
    given: str | type[nn.Module] | None, task: str | None, resumed: Any
) -> dict[str, str]:
    """Return the choice of operator, or none to leave it to the command's default."""
    if isinstance(given, type):
        return {"operator": f"{given.__module__}.{given.__name__}"}
    is_lone = resumed not in (None, "last") and not Run(Path(resumed).parent).has_config()
    if given is None and task in (None, *presets.OWN_DATA) and not is_lone:
        return {}
    return {"operator": given or "picard"}

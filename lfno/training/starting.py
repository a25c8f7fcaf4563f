"""The surrogate that gradient descent starts from: its form, and on records its poles."""

import logging
import time
from dataclasses import replace
from typing import Literal

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from datamodules import TrajectoryData
from lfno.data import DataSpec, Samples
from lfno.errors import InputError
from lfno.identify.effort import Effort
from lfno.identify.method import Experiments
from lfno.identify.rigs.linear_poles import LinearStage
from lfno.inference.normaliser import Normaliser
from lfno.inference.surrogate import Surrogate
from lfno.training.pilot import Pilot
from lfno.training.ranks import on_rank_zero
from lfno.training.schedules import charge
from lfno.training.stepping import MEASURED, stepped, steppings_of

log = logging.getLogger(__name__)

_WORK_A_STEP, _MOST_WORK = 1 / 400, 30.0  # For the linear stage: about a tenth of the fit.
_LINEAR_SHARE = 0.1  # Of `max_time`.
_SAME_GAIN = 1.5  # The most that gains differ by, if the response is proportional to the forcing.
_FEWEST_STEPS = 200  # A shorter fit is a trial run, which should not wait for the linear stage.


def started(
    fresh: Surrogate, stepping: bool | Literal["auto"], pilot: Pilot, trainer: Trainer
) -> Surrogate:
    """Return what to train in place of a `fresh` surrogate. Rank 0 decides for all."""
    data, train, spec, steppings = pilot.data, pilot.data.splits.train, fresh.spec, []
    if stepping and spec.channels("initial") and not fresh.traits.has_state:
        steppings = steppings_of(spec, train.spread(MEASURED))
    if stepping is True and not steppings:
        raise InputError(
            "`stepping` needs data that starts from frames of its outputs, as an initial state or "
            "a `history`, and an operator with no state of its own."
        )
    wants_poles = fresh.traits.takes_poles and data.splits.records and pilot.steps >= _FEWEST_STEPS
    if not (steppings or wants_poles):
        return fresh

    def decide() -> tuple[DataSpec, dict[str, Tensor], float]:
        began = time.monotonic()
        forms = [] if stepping is True else [fresh]
        forms += [stepped(fresh.blueprint, replace(spec, stepping=x), train) for x in steppings]
        if wants_poles:
            work = min(_WORK_A_STEP * pilot.steps, _MOST_WORK)
            _start_poles(fresh, data, Effort(work, _LINEAR_SHARE * pilot.seconds))
        chosen = pilot.best(forms)
        return chosen.spec, chosen.state_dict(), time.monotonic() - began

    chosen_spec, weights, seconds = on_rank_zero(decide)
    charge(trainer, seconds)
    surrogate = Surrogate(fresh.blueprint, chosen_spec)
    surrogate.load_state_dict(weights)
    return surrogate


def with_proportion(spec: DataSpec, train: Samples) -> DataSpec:
    """Note in a `spec` whether weak forcing on a field has the same gain as strong forcing."""
    if not (spec.channels("forcing") and len(spec.shape) > 1 and spec.has_time):
        return spec
    forcing, response = (_mean_squares(spec, train, role) for role in ("forcing", "response"))
    gains = (response / forcing).sqrt()[(forcing > 0) | (response > 0)]
    return replace(spec, proportional=bool(len(gains) and gains.max() < _SAME_GAIN * gains.min()))


def _mean_squares(spec: DataSpec, samples: Samples, role: str) -> Tensor:
    """Return each sample's mean square on the unit scale."""
    encode = Normaliser(spec.statistics[role]).encode
    scaled = (encode(block.tensors()[role]) for block in samples.blocks())
    return torch.cat([values.flatten(1).square().nanmean(1) for values in scaled])


def _start_poles(surrogate: Surrogate, data: TrajectoryData, effort: Effort) -> None:
    splits = data.splits
    train, validation = splits.train.in_memory(), splits.validation.in_memory()
    experiments = Experiments(data.spec, splits.spacing, train, validation, splits.records)
    poles = LinearStage(experiments).poles(effort)
    log.info("poles: %d start from those of a linear fit", len(poles))
    surrogate.operator.start_from(torch.from_numpy(poles))

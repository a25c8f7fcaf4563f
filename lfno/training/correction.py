"""Training LFNO on what a fitted Picard operator leaves."""

import copy
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from torch import Tensor

import lfno
from datamodules import TrajectoryData
from lfno.data import INPUTS, DataSpec, Trajectories
from lfno.errors import InputError
from lfno.inference import checkpoint
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate
from lfno.training.adam import AdamModule
from lfno.training.losses import l2
from lfno.training.overfitting import StopOverfitting
from lfno.training.ranks import on_rank_zero

_OVERLAP = 4  # Windows that count each step of a record.
_MOST_KNOWN = 128  # Outputs at a record's start that set the Picard operator's state.


class CorrectionModule(AdamModule):
    """Trains `lfno.CorrectedPicard`.

    The Picard operator runs once over the training data. Its prediction then travels with each
    batch, as the last channels of the forcing.

    Args:
        operator: The operator to train.
        picard_path: The run folder or the checkpoint of the `picard` model to correct.
    """

    def __init__(
        self, operator: Blueprint | Surrogate, *, picard_path: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(operator, **kwargs)
        if not picard_path and isinstance(operator, Blueprint):
            raise InputError("Name the `picard` run to correct, with `--model.picard_path`.")
        self.picard_path = picard_path

    def build(self, spec: DataSpec) -> Surrogate:
        base = checkpoint.restore(
            on_rank_zero(lambda: checkpoint.read(Path(str(self.picard_path))))
        )
        if base.blueprint.kind is not lfno.Picard or base.spec.names != spec.names:
            raise InputError(
                f"{self.picard_path} must be a `picard` model with no space axis and no `physics`, "
                "and with this data's inputs and outputs."
            )
        scales = {"extent": base.spec.extent, "band": base.spec.band}
        blueprint = self.blueprint.with_options(
            picard=base.blueprint.all_options() | scales, size=base.metrics.get("val/nrmse")
        )
        surrogate = Surrogate(blueprint, replace(spec, statistics=base.spec.statistics))
        surrogate.operator.start_from(base.operator)
        return surrogate

    def configure_callbacks(self) -> list[Callback]:
        # What an equation leaves of a short record is mostly noise. Only `l2` is like a score.
        return [StopOverfitting()] if self.criterion is l2 else []

    def data_to_fit(self, data: TrajectoryData) -> TrajectoryData:
        splits, spec = data.splits, self.surrogate.spec
        if splits.records and spec.warm_up is not None:
            # A window on its own would start from rest, and leave a transient that no record has.
            known = min(spec.warm_up, _MOST_KNOWN)
            records = [self._with_prediction(replace(x, known=known)) for x in splits.records]
            parts = [_windows(record, spec.shape[0], spec.warm_up) for record in records]
        else:
            parts = list(map(self._with_prediction, splits.train.in_memory().blocks()))
        roles = parts[0].tensors()
        train: dict[str, Any] = {k: torch.cat([x.tensors()[k] for x in parts]) for k in roles}
        extended = copy.copy(data)
        extended.splits = replace(splits, train=replace(parts[0], **train, known=0))
        return extended

    @torch.no_grad()
    def _with_prediction(self, samples: Trajectories) -> Trajectories:
        """Add the uncorrected prediction on the unit scale. Where it blows up, nothing counts."""
        surrogate, known = self.surrogate, samples.known
        signal, apart = surrogate.encode(samples.tensors(INPUTS), samples.response.shape[2:])
        if known:
            apart["measured"] = surrogate.normalisers["response"].encode(
                samples.response[..., :known]
            )
        predicted = surrogate.operator.picard(signal, self.data.splits.spacing, **apart)
        channels = [*samples.tensors(("forcing",)).values(), predicted.nan_to_num(0, 0, 0)]
        response = torch.where(predicted.isfinite(), samples.response, torch.nan)
        return replace(samples, forcing=torch.cat(channels, dim=1), response=response)

    def loss_of(
        self, surrogate: Surrogate, batch: Trajectories, spacing: tuple[float, ...]
    ) -> Tensor:
        inputs, outputs = map(surrogate.spec.channels, ("forcing", "response"))
        forcing, uncorrected = batch.tensors()["forcing"].split([inputs, outputs], dim=1)
        batch = replace(batch, forcing=forcing if inputs else None)
        prediction = surrogate.respond(batch, spacing, uncorrected=uncorrected)
        return self.criterion(surrogate, prediction, batch, spacing).mean()


def _windows(record: Trajectories, length: int, warm_up: int) -> Trajectories:
    """Cover a record with windows whose warm-ups do not count. A short one is padded."""
    steps, offsets = record.response.shape[2], torch.arange(length)
    spare = max(steps - length, 0)
    count = math.ceil(_OVERLAP * spare / (length - warm_up)) + 1
    times = torch.linspace(0, spare, count, dtype=torch.float64).long()[:, None] + offsets
    mask = (offsets >= min(warm_up, steps // 2)) & (times < steps)
    cut: dict[str, Any] = {
        role: values[0][:, times.clamp(max=steps - 1)].transpose(0, 1)
        for role, values in record.tensors(("forcing", "response")).items()
    }
    parameters = None if record.parameters is None else record.parameters.expand(count, -1)
    return Trajectories(**cut, parameters=parameters, mask=mask)

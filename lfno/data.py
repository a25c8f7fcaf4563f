"""The data contract between data modules, training and a loaded surrogate."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from lfno.errors import InputError
from lfno.excitation import Excitation, bandwidth
from lfno.periodicity import periodic_axes

INPUTS = ("forcing", "initial", "parameters")
ROLES = (*INPUTS, "response")
MAX_VALUES = 2**28  # In one sample, or one prediction.
_IN_MEMORY = 2**25  # Values that are read from disk at once.
Units = dict[str, list[str | None]]
Score = Literal["nrmse", "rel_l2"]
"""The error that a fit lowers: over each output's spread, or over each sample's own size."""


class Samples(ABC):
    """Trajectories that may lie on disk. Indexing them gives `Trajectories`, in memory."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, samples: Any) -> "Trajectories": ...

    @property
    @abstractmethod
    def values_per_sample(self) -> int:
        """About how many numbers one sample has."""

    def blocks(self, values: int = 2**18) -> Iterator["Trajectories"]:
        """Yield runs of samples that hold about so many values each."""
        count = max(1, values // self.values_per_sample)
        return (self[start : start + count] for start in range(0, len(self), count))

    def in_memory(self) -> "Trajectories":
        """Return the samples, or an even spread of them if they would not fit."""
        return self.spread(_IN_MEMORY)

    def spread(self, values: int) -> "Trajectories":
        """Return an even spread of the samples that holds about so many values, or all of them."""
        return self[:: -(-len(self) * self.values_per_sample // values)]

    @property
    def fits_in_memory(self) -> bool:
        """Whether `in_memory` returns every sample."""
        return isinstance(self, Trajectories) or len(self) * self.values_per_sample <= _IN_MEMORY


@dataclass
class Trajectories(Samples):
    """Samples of one system on one grid, in physical units. Every input is optional."""

    response: Tensor
    """(sample, channel, time, *space). NaN means not measured."""
    forcing: Tensor | None = None
    """(sample, channel, time, *space), or (sample, channel, time) if it is the same everywhere."""
    initial: Tensor | None = None
    """(sample, channel, *space), or a history of frames as (sample, channel, time, *space)."""
    parameters: Tensor | None = None
    """(sample, channel) or (sample, channel, *space), constant in time."""
    mask: Tensor | None = None
    """(sample, time), true where the response counts in losses and metrics."""
    share: float = 1.0
    """What these samples weigh among the ranks' shards of one batch; 1 for an even split."""
    known: int = 0
    """Steps at the start whose response a model may read, to estimate its state."""

    def __len__(self) -> int:
        return len(self.response)

    def __getitem__(self, samples: Any) -> "Trajectories":
        return self.map(lambda tensor: tensor[samples])

    def tensors(self, roles: tuple[str, ...] = (*ROLES, "mask")) -> dict[str, Tensor]:
        """Return those of `roles` that are present, by name."""
        return {role: tensor for role in roles if (tensor := getattr(self, role)) is not None}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Trajectories":
        """Apply a function to every tensor."""
        changed: dict[str, Any] = {role: function(x) for role, x in self.tensors().items()}
        return replace(self, **changed)

    def to(self, device: torch.device, **options: Any) -> "Trajectories":
        """Move to a device, in float32 if it has no float64."""
        narrow = torch.device(device).type == "mps"
        return self.map(
            lambda x: (x.float() if narrow and x.is_floating_point() else x).to(device, **options)
        )

    def in_time(self, times: slice) -> "Trajectories":
        """Keep a slice of the time axis."""
        changed: dict[str, Any] = {
            role: tensor[:, times] if role == "mask" else tensor[:, :, times]
            for role, tensor in self.tensors(("response", "forcing", "mask")).items()
        }
        return replace(self, **changed)

    @property
    def values_per_sample(self) -> int:
        return math.prod(self.response.shape[1:])

    def in_memory(self) -> "Trajectories":
        return self

    @property
    def counted(self) -> Tensor:
        """Shaped like the response: true where it was measured, and the mask keeps it."""
        measured = ~self.response.isnan()
        if self.mask is None:
            return measured
        return measured & self.mask.view(len(self), 1, -1, *[1] * (measured.ndim - 3))

    def masked(self, values: Tensor) -> Tensor:
        """Zero whatever does not count, in a tensor shaped like the response."""
        return torch.where(self.counted, values, 0)

    def bridged(self) -> "Trajectories":
        """Draw straight lines across the response's gaps: to judge its shape, never to fit it."""
        return replace(self, response=bridge_gaps(self.response))


@dataclass
class Statistics:
    """Each channel's centre, scale and range.

    The centre is zero if the range includes zero, so that rest stays rest, and else the mean.
    """

    centre: list[float]
    deviation: list[float]
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, blocks: Sequence[list[list[float]]], *, about_mean: bool = False) -> "Statistics":
        """Join the `_moments` of some blocks.

        The deviation is the RMS distance from the centre, or from the mean. A constant channel's
        is its size, or 1.
        """
        counts, means, variances, lows, highs = torch.tensor(blocks, dtype=torch.float64).unbind(1)
        weights, low, high = counts / counts.sum(0), lows.amin(0), highs.amax(0)
        mean = (weights * means).sum(0)
        centre = torch.where((low <= 0) & (high >= 0), 0, mean)
        distances = means - (mean if about_mean else centre)
        spread = (weights * (variances + distances.square())).sum(0).sqrt()
        deviation = torch.where(low < high, spread, torch.where(mean != 0, mean.abs(), 1.0))
        return cls(centre.tolist(), deviation.tolist(), low.tolist(), high.tolist())


@dataclass
class Stepping:
    """What it takes to predict each frame of a response from the frames before it."""

    frames: int
    """How many frames of each output the initial state begins with. Any other channels are held."""
    repeats: bool
    """Whether the response begins with the last of those frames, and not with the one after it."""
    used: int = 1
    """How many of the latest frames a step reads."""


@dataclass
class DataSpec:
    """The facts about the training data that a model is built from and keeps."""

    shape: tuple[int, ...]
    """Grid points along time, then along each space axis."""
    spacing: tuple[float, ...]
    band: float
    """The angular frequency below which nearly all of the data's power lies."""
    statistics: dict[str, Statistics]
    """By role, for the roles that the data has."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """By role, the names of the channels."""
    warm_up: int | None = None
    """If the data was windows of continuous records, the steps of each that did not count."""
    units: Units = field(default_factory=dict)
    """By role, each channel's unit, and under "axes" those of time and space. Empty if unknown."""
    score: Score = "rel_l2"
    history: int | None = None
    """The frames in `initial`, if it has a time axis."""
    uniform_forcing: bool = False
    """Whether a field's forcing has a time axis only."""
    parameter_fields: bool = False
    """Whether the parameters have the space axes."""
    excitation: Excitation | None = None
    """The forcing's frequency content, if it was measured."""
    periodic: tuple[bool, ...] = ()
    """Whether the response wraps around along each space axis. Empty if that was not measured."""
    stepping: Stepping | None = None
    """How the operator is applied frame by frame, if it is. Training chooses this."""
    proportional: bool = False
    """Whether each sample's response was found to have a size in proportion to its forcing's."""
    wild: dict[str, float] = field(default_factory=dict)
    """By an array's name, the wildest of the readings that were taken as missing."""

    @classmethod
    def of(
        cls,
        train: Samples,
        spacing: tuple[float, ...],
        names: dict[str, list[str]] | None = None,
        warm_up: int | None = None,
        units: Units | None = None,
        score: Score = "rel_l2",
    ) -> "DataSpec":
        """Measure the training split."""
        first = train[: max(1, min(64, 2**24 // train.values_per_sample))].bridged()
        band = max(
            bandwidth(x, spacing[0]) for x in first.tensors(("forcing", "response")).values()
        )
        moments = defaultdict(list)
        for block in train.blocks():
            for role, values in block.tensors(ROLES).items():
                counted = block.counted if role == "response" else ~values.isnan()
                # A list: small tensors that outlive each block would fragment the heap.
                moments[role].append(_moments(values, counted).tolist())
        statistics = {
            role: Statistics.of(blocks, about_mean=role == "response" and score == "nrmse")
            for role, blocks in moments.items()
        }
        numbered = {role: channel_names(role, len(x.low)) for role, x in statistics.items()}
        names = numbered | (names or {})
        for name, low in zip(names["response"], statistics["response"].low, strict=True):
            if low == math.inf:
                raise InputError(f"The output `{name}` has no measured value in the training data.")
        shape = tuple(first.response.shape[2:])
        axes = {role: values.ndim - 2 for role, values in first.tensors(INPUTS).items()}
        has_history = first.initial is not None and axes["initial"] == len(shape)
        forcings = (block.tensors()["forcing"] for block in train.blocks())
        varies_in_time = "forcing" in axes and shape[0] > 1
        return cls(
            shape,
            spacing,
            band,
            statistics,
            names,
            warm_up,
            units or {},
            score,
            history=first.tensors()["initial"].shape[2] if has_history else None,
            uniform_forcing=axes.get("forcing", len(shape)) < len(shape),
            parameter_fields=axes.get("parameters", 0) > 0,
            excitation=Excitation.of(forcings, spacing[0]) if varies_in_time else None,
            periodic=periodic_axes(first.response),
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "DataSpec":
        """Undo `dataclasses.asdict`."""
        statistics = {role: Statistics(**values) for role, values in stored["statistics"].items()}
        excitation = Excitation(**stored["excitation"]) if stored.get("excitation") else None
        stepping = Stepping(**stored["stepping"]) if stored.get("stepping") else None
        return replace(
            cls(**stored), statistics=statistics, excitation=excitation, stepping=stepping
        )

    @property
    def has_time(self) -> bool:
        """Whether the response changes in time. A steady map's time axis has length 1."""
        return self.shape[0] > 1

    def is_periodic(self, axis: int) -> bool:
        """Whether a grid axis is known to wrap around. Time, which is axis 0, never does."""
        return 0 < axis <= len(self.periodic) and self.periodic[axis - 1]

    @property
    def extent(self) -> tuple[float, ...]:
        """The physical size of each axis."""
        return tuple(size * step for size, step in zip(self.shape, self.spacing, strict=True))

    def channels(self, role: str) -> int:
        """Count a role's channels; 0 if the data lacks it."""
        return len(self.statistics[role].centre) if role in self.statistics else 0

    def operator_channels(self, role: str) -> int:
        """Count the channels that a role gives an operator: a history gives each frame's."""
        return self.channels(role) * ((self.history or 1) if role == "initial" else 1)

    def axes(self, role: str) -> list[str]:
        """Name the axes that follow a role's sample and channel."""
        space = ["space"] * (len(self.shape) - 1)
        if role == "initial":
            return ["history", *space] if self.history else space
        if role == "parameters":
            return space if self.parameter_fields else []
        return ["time"] if role == "forcing" and self.uniform_forcing else ["time", *space]

    def unit(self, role: str, index: int) -> str | None:
        """Return the unit of one channel, or of one of the "axes", if it is known."""
        return unit_in(self.units, role, index)


def unit_in(units: Units, role: str, index: int) -> str | None:
    """Look one unit up."""
    known = units.get(role, [])
    return known[index] if index < len(known) else None


def channel_names(name: str, channels: int) -> list[str]:
    """Name the channels of one array."""
    return [name] if channels == 1 else [f"{name}[{index}]" for index in range(channels)]


def are_complex(names: list[str]) -> bool:
    """Whether channels are the real and imaginary parts of complex ones, in turn."""
    stems = [name.removesuffix(".real") for name in names[::2]]
    return bool(names) and names == [f"{x}.{part}" for x in stems for part in ("real", "imag")]


def check_finite(name: str, values: Tensor) -> None:
    """Refuse NaN and infinity, and say where the first one is."""
    if not values.sum().isfinite() and not (finite := values.isfinite()).all():
        index = tuple((~finite).nonzero()[0].tolist())
        raise InputError(
            f"`{name}` holds {values[index].item()} at index {index}; every value must be finite."
        )


def bridge_gaps(values: Tensor) -> Tensor:
    """Replace each NaN in (sample, channel, time, *space) by linear interpolation in time.

    A series holds its first and last measured values. One with none takes its channel's mean.
    """
    if not values.isnan().any():
        return values
    series = values.movedim(2, -1)
    missing, length = series.isnan(), series.shape[-1]
    times = torch.arange(length, device=values.device)
    before = torch.where(missing, 0, times).cummax(-1).values
    after = torch.where(missing, length - 1, times).flip(-1).cummin(-1).values.flip(-1)
    left, right = series.gather(-1, before), series.gather(-1, after)
    left, right = torch.where(left.isnan(), right, left), torch.where(right.isnan(), left, right)
    lines = left + (right - left) * (times - before) / (after - before).clamp(min=1)
    mean = series.nanmean([0, *range(2, series.ndim)], keepdim=True).nan_to_num()
    return torch.where(lines.isnan(), mean, lines).movedim(-1, 2)


def _moments(values: Tensor, counted: Tensor) -> Tensor:
    """Return the count, mean, variance, least and most by channel of (sample, channel, ...)."""
    rows, kept = (x.transpose(0, 1).flatten(1) for x in (values.double(), counted))
    count = kept.sum(1).double()
    mean = torch.where(kept, rows, 0).sum(1) / count.clamp(min=1)
    variance = torch.where(kept, rows - mean[:, None], 0).square().sum(1) / count.clamp(min=1)
    low = torch.where(kept, rows, math.inf).amin(1)
    high = torch.where(kept, rows, -math.inf).amax(1)
    return torch.stack([count, mean, variance, low, high])

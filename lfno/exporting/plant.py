"""A state-space surrogate at one time step, as the tables that C needs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from lfno.data import DataSpec
from lfno.dynamics import delays, fixed_point, rest
from lfno.dynamics.element import Element
from lfno.dynamics.feed import Feed
from lfno.dynamics.picard import Picard
from lfno.dynamics.state_space import SLOTS
from lfno.dynamics.step import Stepper
from lfno.errors import InputError
from lfno.inference.surrogate import Surrogate

_LONGEST_DELAY = 2**20  # In samples, each of which takes room in the state.


class Channel(NamedTuple):
    """One of a model's inputs, outputs or constants."""

    name: str
    unit: str
    centre: float
    deviation: float
    low: float
    high: float


class Rest(NamedTuple):
    """How `rest.rest_state` goes about this model."""

    frozen_modes: np.ndarray
    """For each member."""
    settling_steps: int
    newton_steps: int = rest.NEWTON_STEPS
    shares: np.ndarray = np.array(rest.SHARES)
    converged: float = rest.CONVERGED


def channels_of(spec: DataSpec, role: str) -> list[Channel]:
    """Return a role's channels, and of a history those of each frame."""
    frames = spec.history if role == "initial" and spec.history else 1
    channels = []
    for index in range(spec.channels(role)):
        name, seen = spec.names[role][index], spec.statistics[role]
        figures = (x[index] for x in (seen.centre, seen.deviation, seen.low, seen.high))
        channel = Channel(name, spec.unit(role, index) or "", *figures)
        names = [f"{name}[{frame}]" for frame in range(frames)] if frames > 1 else [name]
        channels += [channel._replace(name=name) for name in names]
    return channels


@dataclass(frozen=True)
class Plant:
    """All that decides a response, as arrays."""

    step: float
    time_unit: str
    inputs: list[Channel]
    outputs: list[Channel]
    constants: list[Channel]
    """The parameters, and then the initial values."""
    members: list[Stepper]
    units: tuple[Element, ...]
    starts: Float[np.ndarray, "member state initial+1"]
    rest: Rest | None
    median: str
    taps: tuple[delays.Tap, ...]
    lags: np.ndarray
    """For each tap, the age in samples of the newest input that it reads."""
    delay_weights: Float[np.ndarray, "tap older"]
    rules: Float[np.ndarray, "rule substep 3 window"]
    """From a tap's last values, its value at the start, middle and end of each substep."""
    look_ahead: int

    @classmethod
    @torch.no_grad()
    def of(cls, surrogate: Surrogate, step: float) -> "Plant":
        """Lay a `picard` surrogate out."""
        operator: Picard = surrogate.operator
        spec, substeps = surrogate.spec, operator.substeps(step)
        models = [member.state_space(on_cpu=True) for member in operator.members]
        starts = torch.stack([member.start.cpu().double() for member in operator.members])
        at_rest = None
        if operator.starts_from == "rest":
            frozen = [
                int(rest.frozen_modes(model, start.T[-1:], operator.duration))
                for model, start in zip(models, starts, strict=True)
            ]
            steps = min(round(operator.duration * substeps / step), rest.MOST_STEPS - 1)
            at_rest = Rest(np.array(frozen), steps)
        if delays.memory(operator.taps, step) > _LONGEST_DELAY:
            raise InputError(f"A dead time of over {_LONGEST_DELAY:,} samples cannot be exported.")
        feed = Feed.of(operator.taps, operator.interpolation, step, substeps)
        return cls(
            step,
            spec.unit("axes", 0) or "",
            channels_of(spec, "forcing"),
            channels_of(spec, "response"),
            channels_of(spec, "parameters") + channels_of(spec, "initial"),
            [fixed_point.stepper(model, step / substeps) for model in models],
            models[0].units,
            starts.numpy(),
            at_rest,
            operator.median,
            operator.taps,
            feed.sources[:, 1],
            feed.delaying[:, : feed.delaying.any(0).sum() or 1],
            np.moveaxis(feed.interpolating, 1, -1),
            feed.look_ahead,
        )

    @property
    def substeps(self) -> int:
        """How many parts a step is split into."""
        return self.rules.shape[1]

    @property
    def window(self) -> int:
        """How many of a tap's values interpolation reads."""
        return self.rules.shape[3]

    @property
    def memory(self) -> int:
        """How many of an input's values the taps read."""
        return int(self.lags.max(initial=0)) + self.delay_weights.shape[1]

    @property
    def reads_present_input(self) -> bool:
        """Whether the outputs that a step gives depend on the inputs that it is given."""
        size, reads = self.starts.shape[1], self.members[0].hidden.shape[1]
        prompt = (self.lags == 0) & [tap.input < len(self.inputs) for tap in self.taps]
        if self.rules[..., -1].any():
            return bool(prompt.any())
        for member in self.members:
            shown = member.readout[:, reads:].any(0).repeat([x.arguments for x in self.units])
            weights = np.vstack([member.readout[:, :reads], member.hidden[shown]])
            if weights[:, size : reads - 1][:, prompt].any():
                return True
        return False

    def banded_tableau(self) -> tuple[np.ndarray, Float[np.ndarray, "member 4 state block slot"]]:
        """Return, for each state, the first of those that its block of A covers, and their part."""
        spans = np.stack([member.spans for member in self.members]).astype(int) // SLOTS
        size, block = spans.shape[1], np.diff(spans).max()
        first = np.minimum(spans[..., 0], size - block)
        whole = np.stack([member.tableau.reshape(4, size, size, SLOTS) for member in self.members])
        columns = first[..., None] + np.arange(block)
        return first, np.take_along_axis(whole, columns[:, None, :, :, None], axis=3)

"""A state-space model in the form that the search changes: blocks of poles, and a list of units."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from lfno.dynamics.delays import Tap, dead_steps, taps_for
from lfno.dynamics.element import Element
from lfno.dynamics.interpolation import Interpolation
from lfno.dynamics.picard import UNLIMITED
from lfno.dynamics.sensitivities import Directions
from lfno.dynamics.state_space import SLOTS
from lfno.dynamics.step import Stepper
from lfno.dynamics.tableau import tableau_change, tableau_of_blocks
from lfno.identify.rigs.blocks import Block, Free, Integrator


@dataclass(frozen=True)
class Sampling:
    """How the sampled inputs drive the model."""

    interpolation: Interpolation
    delays: tuple[tuple[float, ...], ...]
    """(output, input), in samples."""
    substeps: int = 1

    @property
    def taps(self) -> tuple[Tap, ...]:
        """The delayed inputs that the model reads."""
        return taps_for(self.delays)

    @property
    def dead_steps(self) -> int:
        """The longest delay, rounded up."""
        return dead_steps(self.taps, 1.0)

    def with_delays(self, delays: np.ndarray) -> "Sampling":
        """Return the same sampling with other delays."""
        return replace(self, delays=tuple(map(tuple, np.asarray(delays, float).tolist())))


@dataclass(frozen=True, eq=False)
class Model:
    """A `StateSpace` on the unit scale. Its features are the states, the taps, 1, and the units."""

    blocks: tuple[Block, ...]
    units: tuple[Element, ...]
    weights: Float[np.ndarray, "state+argument+output feature"]
    """The rows of dynamics, hidden and readout. A is not among them: the blocks hold it."""
    rates: Float[np.ndarray, " state"]
    """The unit of each row of dynamics, which makes its weights about 1 in size."""
    start: Float[np.ndarray, "state initial+1"]
    """Maps a sample's initial values, and 1, to its first state."""
    sampling: Sampling
    general: bool
    """Whether the units read the taps, and the outputs read more than the states."""
    errors: list[list[float]] | None = None
    """See `lfno.Picard`."""

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.rates)

    @property
    def reads(self) -> int:
        """The number of features before the units."""
        return self.weights.shape[1] - len(self.units)

    @cached_property
    def first_argument(self) -> np.ndarray:
        """Each unit's first row, and then the readout's."""
        return self.size + np.cumsum([0, *(unit.arguments for unit in self.units)])

    @cached_property
    def first_state(self) -> np.ndarray:
        """Each block's first state, and then the number of states."""
        return np.cumsum([0, *(block.size for block in self.blocks)])

    @property
    def readout(self) -> Float[np.ndarray, "output feature"]:
        """The outputs' rows."""
        return self.weights[self.first_argument[-1] :]

    @property
    def integrators(self) -> int:
        """The number of poles that are fixed at zero."""
        return sum(block.size for block in self.blocks if isinstance(block, Integrator))

    @property
    def is_modal(self) -> bool:
        """Whether A is made of modes, and so cannot be unstable."""
        return not any(isinstance(block, Free) for block in self.blocks)

    def states_of(self, block: int) -> np.ndarray:
        """Return a block's rows, which are also its features."""
        return np.arange(self.first_state[block], self.first_state[block + 1])

    def arguments_of(self, unit: int) -> np.ndarray:
        """Return a unit's rows."""
        return np.arange(self.first_argument[unit], self.first_argument[unit + 1])

    def free(self) -> Bool[np.ndarray, "row feature"]:
        """Return which weights this form of model uses."""
        size, reads, outputs = self.size, self.reads, self.first_argument[-1]
        free = np.ones(self.weights.shape, bool)
        free[:size, :size] = free[size:outputs, reads:] = False
        if not self.general:
            free[size:, size : reads - 1] = free[outputs:, reads:] = False
        return free

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return dynamics, hidden and readout."""
        dynamics = self.rates[:, None] * self.weights[: self.size]
        for block, first in zip(self.blocks, self.first_state, strict=False):
            dynamics[first : first + block.size, first : first + block.size] = block.matrix()
        hidden = self.weights[self.size : self.first_argument[-1], : self.reads]
        return dynamics, hidden, self.readout

    def stepper(self, step: float) -> Stepper:
        """Lay the model out for the kernels."""
        matrices, reach = self.matrices(), np.full(len(self.units), UNLIMITED)
        tableau = tableau_of_blocks(matrices[0], self.first_state, step)
        return Stepper.of((*matrices, reach), self.units, tableau)

    def directions(self, step: float, blocks: Sequence[int], free: np.ndarray) -> Directions:
        """Return what to differentiate by: some blocks' weights, and then the `free` weights."""
        widest = max((self.blocks[index].size for index in blocks), default=1)
        count = sum(len(self.blocks[index].weights) for index in blocks)
        tangents = np.zeros((count, 4, widest, widest, SLOTS))
        places: list[tuple[int, int]] = []
        for index in blocks:
            block = self.blocks[index]
            size, matrix = block.size, block.matrix()
            for tangent in block.tangents():
                tangents[len(places), :, :size, :size] = tableau_change(matrix, tangent, step)
                places.append((self.first_state[index], size))
        entries = np.argwhere(free)
        scales = np.concatenate([self.rates, np.ones(len(self.weights) - self.size)])
        return Directions(
            tangents.reshape(len(places), 4, widest, widest * SLOTS),
            np.array(places, np.uint64).reshape(-1, 2),
            np.ascontiguousarray(entries, np.uint64),
            scales[entries[:, 0]],
        )

    def in_form(self, *, general: bool) -> "Model":
        """Return the model in the simple or the general form, less the weights that it lacks."""
        changed = replace(self, general=general)
        return replace(changed, weights=self.weights * changed.free())

    def with_unit(self, element: Element, arguments: np.ndarray) -> "Model":
        """Add a unit that reads (state, tap, 1) through some rows, and has no effect as yet."""
        rows = np.pad(arguments, ((0, 0), (0, len(self.units))))
        weights = np.insert(self.weights, [self.first_argument[-1]] * len(rows), rows, axis=0)
        weights = np.pad(weights, ((0, 0), (0, 1)))
        grown = replace(self, units=(*self.units, element), weights=weights)
        return grown.in_form(general=self.general)

    def without_unit(self, unit: int) -> "Model":
        """Remove a unit."""
        weights = np.delete(self.weights, self.arguments_of(unit), axis=0)
        units = self.units[:unit] + self.units[unit + 1 :]
        return replace(self, units=units, weights=np.delete(weights, self.reads + unit, axis=1))

    def with_block(self, block: Block, drive: np.ndarray, rate: float) -> "Model":
        """Add a block that reads (tap, 1, unit) through some rows, and has no effect as yet."""
        at = [self.size] * block.size
        weights = np.insert(np.insert(self.weights, at, 0, axis=1), at, 0, axis=0)
        weights[self.size : self.size + block.size, self.size + block.size :] = drive
        return replace(
            self,
            blocks=(*self.blocks, block),
            weights=weights,
            rates=np.append(self.rates, [rate] * block.size),
            start=np.insert(self.start, at, 0, axis=0),
        )

    def without_block(self, block: int) -> "Model":
        """Remove a block."""
        states = self.states_of(block)
        return replace(
            self,
            blocks=self.blocks[:block] + self.blocks[block + 1 :],
            weights=np.delete(np.delete(self.weights, states, axis=0), states, axis=1),
            rates=np.delete(self.rates, states),
            start=np.delete(self.start, states, axis=0),
        )

    def in_coordinates(
        self, to_new: Float[np.ndarray, "state state"], blocks: Sequence[Block], rates: np.ndarray
    ) -> "Model":
        """Return the model in other states, whose A has the `blocks`."""
        weights, size = self.weights.copy(), self.size
        weights[:size] = to_new @ (self.rates[:, None] * weights[:size]) / rates[:, None]
        weights[size:, :size] = np.linalg.solve(to_new.T, weights[size:, :size].T).T
        start = to_new @ self.start
        return replace(self, blocks=tuple(blocks), weights=weights, rates=rates, start=start)

    def paced(self) -> "Model":
        """Give each block's rows the unit in which their weights are about 1 in size.

        That is the block's own pace, unless it is so slow that its inputs move it faster.
        """
        drive = self.rates[:, None] * self.weights[: self.size, self.size : self.reads - 1]
        rates = self.rates.copy()
        for index, block in enumerate(self.blocks):
            states = self.states_of(index)
            pace = max(block.pace(), np.abs(drive[states]).max(initial=0))
            rates[states] = pace or rates[states]
        return self.in_coordinates(np.eye(self.size), self.blocks, rates)

    def __str__(self) -> str:
        counts = Counter(unit.name for unit in self.units)
        parts = [f"{self.size} states", *(f"{count} {name}" for name, count in counts.items())]
        if self.integrators:
            parts.append(f"{self.integrators} integrators")
        if self.sampling.dead_steps:
            parts.append(f"a delay of {max(tap.delay for tap in self.sampling.taps):.4g} samples")
        return ", ".join(parts)

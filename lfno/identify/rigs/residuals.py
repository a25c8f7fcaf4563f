"""A model's errors on some windows, and their normal equations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from lfno.dynamics.marching import march, seconds_to_march
from lfno.dynamics.sensitivities import Directions, sensitivities
from lfno.dynamics.threads import in_threads
from lfno.identify.arrow import Arrow
from lfno.identify.effort import Effort
from lfno.identify.marquardt import NormalEquations
from lfno.identify.rigs.model import Model
from lfno.identify.rigs.noise import Noise
from lfno.identify.rigs.windows import Windows

BLOWN_UP = 10.0
"""A misfit, in deviations of the output, past which a simulation says nothing."""
_KEPT = 2**25  # A Jacobian with up to so many entries is kept, for the solver to bend its steps.
_SPARSE = 0.6  # With a smaller share of the columns, copying them costs less than their products.
_CLOSEST = 1e-2  # No window is weighted as if its error were below this share of the loss.
_MOST_RESCALING = 1e3  # A state that barely moves is not blown up to unit size at once.
_RUNAWAY = 1e8  # A misfit that counts as a blow-up, well before its square overflows.

Starts = Float[np.ndarray, "window state"] | None
"""Each window's first state, or None where all take the model's own `start`."""


@dataclass(frozen=True, eq=False)
class Problem:
    """What a descent may change in a model, and the data that it is to fit.

    The unknowns are the weights of some blocks, the free weights, and then the starts.
    """

    model: Model
    starts: Starts
    windows: Windows
    noise: Noise
    effort: Effort
    blocks: tuple[int, ...]
    free: Bool[np.ndarray, "row feature"]

    @cached_property
    def seen(self) -> Bool[np.ndarray, "window time output"]:
        """Which targets were measured."""
        return ~np.isnan(self.windows.targets)

    @cached_property
    def counted(self) -> Bool[np.ndarray, "window time output"]:
        """Which residuals count."""
        return self.seen & (np.arange(self.seen.shape[1]) >= self.noise.order)[:, None]

    @cached_property
    def counts(self) -> Float[np.ndarray, "window output"]:
        """How many residuals count, or 1 if none does."""
        return np.maximum(self.counted.sum(1), 1.0)

    @cached_property
    def shares(self) -> Float[np.ndarray, "window output"]:
        """What each RMS error is multiplied by in the loss."""
        counts = self.counted.sum(1)
        shares = counts / np.maximum(counts.sum(0), 1) / counts.shape[1]
        return self.windows.importance[:, None] * shares / self.noise.scales

    @cached_property
    def poles(self) -> int:
        """The number of unknowns in the blocks."""
        return sum(len(self.model.blocks[index].weights) for index in self.blocks)

    @cached_property
    def free_starts(self) -> Bool[np.ndarray, "window state"]:
        """Which starts a descent may move. After a lead-in, a mode that rings needs none."""
        rings = [x.rings for x in self.model.blocks for _ in range(x.size)]
        return ~np.outer(self.windows.led_in, rings)

    @cached_property
    def width(self) -> int:
        """The Jacobian's columns for one window."""
        return self.poles + int(self.free.sum()) + self.model.size

    @cached_property
    def columns(self) -> list[np.ndarray] | None:
        """Each output's columns of the Jacobian, if others' readouts leave many of them zero."""
        rows, first_output = np.nonzero(self.free)[0], self.model.first_argument[-1]
        owners = np.pad(rows - first_output, (self.poles, self.model.size), constant_values=-1)
        outputs = range(len(self.model.readout))
        columns = [np.flatnonzero((owners < 0) | (owners == output)) for output in outputs]
        return columns if len(columns[0]) < _SPARSE * self.width else None

    def pack(self) -> np.ndarray:
        """Return the unknowns' present values."""
        model = self.model
        starts = model.start if self.starts is None else self.starts
        poles = [model.blocks[index].weights for index in self.blocks]
        return np.concatenate([*poles, model.weights[self.free], starts.ravel()])

    def unpack(self, values: np.ndarray) -> tuple[Model, Starts]:
        """Return the model and the starts for other values."""
        model, blocks, weights = self.model, list(self.model.blocks), self.model.weights.copy()
        for index in self.blocks:
            count = len(blocks[index].weights)
            blocks[index], values = blocks[index].moved(values[:count]), values[count:]
        weights[self.free], starts = np.split(values, [self.free.sum()])
        model = replace(model, blocks=tuple(blocks), weights=weights)
        if self.starts is None:
            return replace(model, start=starts.reshape(model.start.shape)), None
        return model, starts.reshape(self.starts.shape)

    def with_first_start(self) -> "Problem":
        """Make the first window's start the model's own, from which its record can be run again."""
        if self.starts is None:
            return self
        start = np.zeros_like(self.model.start)
        start[:, -1] = self.starts[0]
        return replace(self, model=replace(self.model, start=start))

    def places(self, entries: Bool[np.ndarray, "row feature"]) -> np.ndarray:
        """Return where some of the model's weights stand among the unknowns."""
        return self.poles + np.flatnonzero(entries[self.free])

    def prior(self, strength: float) -> np.ndarray:
        """Return each unknown's pull to zero."""
        of_poles = [self.model.blocks[index].precisions() for index in self.blocks]
        return strength * np.concatenate([*of_poles, np.ones(len(self.pack()) - self.poles)])

    def evaluate(self, values: np.ndarray) -> "Simulation":
        """March every window."""
        return Simulation(self, *self.unpack(values))

    def simulate(self) -> "Simulation":
        """March every window with the present values."""
        return Simulation(self, self.model, self.starts)

    def balanced(self, simulation: "Simulation") -> "Problem":
        """Rescale each block's states to unit size. No output changes, and the prior then fits."""
        model, blocks, scales = self.model, [], []
        if simulation.blew_up:
            return self
        sizes = np.sqrt(np.mean(simulation.visited()[:, : model.size] ** 2, axis=0))
        sizes = sizes.clip(1 / _MOST_RESCALING, _MOST_RESCALING)
        for index, block in enumerate(model.blocks):
            rescaled, own = block.rescaled(sizes[model.states_of(index)])
            blocks.append(rescaled)
            scales.append(own)
        factors = np.concatenate(scales)
        model = model.in_coordinates(np.diag(1 / factors), blocks, model.rates).paced()
        starts = None if self.starts is None else self.starts / factors
        return replace(self, model=model, starts=starts)

    def before_blow_up(self) -> "Problem":
        """Count each window only for as long as its simulation is of any use."""
        times = self.simulate().times_within(BLOWN_UP)
        if (times >= self.windows.lengths).all():
            return self
        return replace(self, windows=self.windows.until(times.clip(min=2)))

    def seconds_to_linearise(self) -> float:
        """Return about how long the normal equations take on one core, from measured rates."""
        size, outputs, width = self.model.size, len(self.model.readout), self.width
        results, arguments = size + outputs, self.model.first_argument[-1] - size
        if arguments or not self.model.is_modal:
            a_step = 1e-7 + 5e-10 * results * size * (6 + 2 * arguments)
            a_step += width * (1e-9 + results * (7.5e-10 + 5.5e-11 * size))
            a_step += 1e-8 * sum(x.size * len(x.weights) for x in self.model.blocks)
        else:
            a_step = 4e-8 + 1.2e-8 * size + width * (6e-9 + 1.6e-9 * outputs)
        products = (width if self.columns is None else len(self.columns[0])) ** 2
        a_time = outputs * (width * (3e-9 + 2e-10 * self.noise.order) + 2.3e-11 * products)
        steps, times = self.windows.steps.sum(), self.windows.lengths.sum()
        fixed = 4e-4 + 4e-5 * self.poles + 6e-5 * len(self.windows) + 5e-11 * width**3
        return fixed + a_step * steps + a_time * times


class Simulation:
    """One march. Its loss is the mean, over windows and outputs, of the whitened RMS error.

    A mean of RMS errors gives each window and each output a noise level of its own, so that neither
    a noisy sensor nor one wild experiment decides the fit.
    """

    def __init__(self, problem: Problem, model: Model, starts: Starts) -> None:
        windows = problem.windows
        self.problem, self.model, self.stepper = problem, model, model.stepper(windows.step)
        first = windows.initial @ model.start.T if starts is None else starts
        self.states, outputs = march(self.stepper, first, windows.drive, windows.steps)
        self.outputs = outputs[:, :: windows.substeps]
        self.misfit = np.fmax(np.fmin(self.outputs, _RUNAWAY), -_RUNAWAY)  # NaN has run away too.
        self.misfit -= windows.targets
        residuals = np.where(problem.seen, self.misfit, 0)
        self.blew_up = np.abs(residuals).max() > _RUNAWAY / 2
        if problem.noise.order:
            for values, seen in zip(residuals, problem.seen, strict=True):
                problem.noise.whiten(values[..., None], seen)
            residuals *= problem.counted
        self.residuals = residuals
        self.errors = np.sqrt((self.residuals**2).sum(1) / problem.counts)
        self.loss = np.inf if self.blew_up else float((problem.shares * self.errors).sum())
        problem.effort.charge(3e-4 + seconds_to_march(self.stepper, *windows.drive.shape[:2]))

    def times_within(self, misfit: float) -> np.ndarray:
        """Return, for each window, the number of times before a larger misfit."""
        beyond = (np.abs(self.misfit) > misfit).any(2)
        return np.minimum((beyond.cumsum(1) == 0).sum(1), self.problem.windows.lengths)

    def visited(self, lengths: np.ndarray | None = None) -> Float[np.ndarray, "row state+tap+1"]:
        """Return the states, the taps and 1, at every time of every window or of its first part."""
        windows = self.problem.windows
        lengths = windows.lengths if lengths is None else lengths
        kept = np.arange(self.misfit.shape[1]) < lengths[:, None]
        states = self.states[:, :: windows.substeps][kept]
        taps = windows.drive[:, :: windows.substeps, 0][kept]
        return np.column_stack([states, taps, np.ones(len(states))])

    def linearise(self) -> NormalEquations:
        """Return the normal equations of log(loss), by iteratively reweighted least squares."""
        problem, windows = self.problem, self.problem.windows
        loss = max(self.loss, np.finfo(float).eps)
        errors = np.maximum(self.errors, _CLOSEST * loss / windows.importance[:, None])
        emphasis = np.sqrt(problem.shares / (problem.counts * errors * loss))
        directions = self.model.directions(windows.step, problem.blocks, problem.free)
        keep = self.residuals.size * problem.width <= _KEPT

        def weighted(simulation: Simulation, window: int) -> np.ndarray:
            return (
                simulation.residuals[window, : windows.lengths[window]] * emphasis[window]
            ).ravel()

        def job(window: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
            jacobian = self.jacobian(window, directions, emphasis[window])
            with np.errstate(all="ignore"):  # Overflow in a chaotic window fails the step.
                gram, gradient = _gram(jacobian, problem.columns), weighted(self, window) @ jacobian
            return gram, gradient, jacobian if keep else None

        problem.effort.charge(seconds := problem.seconds_to_linearise())
        grams, gradients, jacobians = zip(*in_threads(job, len(windows), seconds), strict=True)

        def pull_back(other: Simulation) -> np.ndarray:
            problem.effort.charge(1e-9 * self.residuals.size * problem.width)
            return self._joined(np.stack([weighted(other, k) @ x for k, x in enumerate(jacobians)]))

        gradient = self._joined(np.stack(gradients))
        return NormalEquations(self._curvature(grams), gradient, pull_back if keep else None)

    def jacobian(self, window: int, directions: Directions, emphasis: np.ndarray) -> np.ndarray:
        """Return one window's weighted (residual, unknown) derivatives. Its start comes last."""
        problem, windows = self.problem, self.problem.windows
        times = windows.lengths[window]
        drive, states, noise = windows.drive[window], self.states[window], problem.noise
        counted = problem.counted[window, :times]
        gains = (counted | bool(noise.order)) * emphasis
        jacobian = sensitivities(self.stepper, directions, drive, states, windows.substeps, gains)
        if windows.led_in[window]:
            jacobian[..., -self.model.size :] *= problem.free_starts[window]
        if noise.order:
            noise.whiten(jacobian, problem.seen[window, :times])
            jacobian[~counted] = 0.0
        return jacobian.reshape(-1, problem.width)

    def _joined(self, gradients: Float[np.ndarray, "window unknown"]) -> np.ndarray:
        shared, own = np.split(gradients, [-self.model.size], axis=1)
        if self.problem.starts is None:
            own = own.T @ self.problem.windows.initial
        return np.concatenate([shared.sum(0), own.ravel()])

    def _curvature(self, grams: tuple[np.ndarray, ...]) -> Arrow:
        size, initial = self.model.size, self.problem.windows.initial
        shared = np.sum([gram[:-size, :-size] for gram in grams], axis=0)
        arms = np.stack([gram[-size:, :-size] for gram in grams])
        starts = np.stack([gram[-size:, -size:] for gram in grams])
        if self.problem.starts is not None:
            return Arrow(shared, arms, starts)
        count = size * initial.shape[1]
        arm = np.einsum("wsp,wi->sip", arms, initial).reshape(count, len(shared))
        corner = np.einsum("wst,wi,wj->sitj", starts, initial, initial).reshape(count, count)
        return Arrow.dense(np.block([[shared, arm.T], [arm, corner]]))


def _gram(jacobian: np.ndarray, columns: list[np.ndarray] | None) -> np.ndarray:
    """Return JᵀJ, from each output's own `columns` if those are given."""
    if columns is None:
        return jacobian.T @ jacobian
    gram = np.zeros((jacobian.shape[1],) * 2)
    for output, own in enumerate(columns):
        part = jacobian[output :: len(columns), own]
        gram[np.ix_(own, own)] += part.T @ part
    return gram

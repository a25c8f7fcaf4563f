"""Fitting candidates to one rig's data, and gathering the evidence on each."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lfno.dynamics.estimation import free_run, seconds_a_free_run
from lfno.dynamics.marching import march, seconds_to_march
from lfno.identify.effort import Effort
from lfno.identify.evidence import Evidence
from lfno.identify.marquardt import FIRST_DAMPING, Solution, Status
from lfno.identify.rigs import weighing
from lfno.identify.rigs.chaos import calm_windows
from lfno.identify.rigs.model import Model, Sampling
from lfno.identify.rigs.noise import Noise, autocovariances, surprise
from lfno.identify.rigs.records import Record
from lfno.identify.rigs.residuals import BLOWN_UP, Problem, Simulation, Starts
from lfno.identify.rigs.windows import Stretch, Windows, after_dead_time

TRIAL_STEPS, TRIAL_GAIN = 60, 0.01
"""A candidate descends until it is clear where it stands. The winner is polished later."""

_LARGEST_JACOBIAN = 2**26  # Entries for one window: half a gigabyte.
_TAMINGS, _ASTRAY = 3, 3.0  # Rounds of fitting up to a misfit of so many deviations.
_BRIEFLY = 6  # All samples get this share of the steps that the calm ones had.
_SCARCE = 4096  # Values, below which one model is often poorly determined.
_WHITE = 0.7  # A residual is white if this share of its values are independent.
_NOISY = 0.2  # A larger error may be white only because the input is.
_LAYOUTS_KEPT = 8  # Of the data under different samplings and strides.
_LARGEST_MISFIT = BLOWN_UP**2  # Keeps a validation error finite.


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model: the search's candidate."""

    model: Model
    starts: Starts
    stride: int
    """It was fitted on every so many samples."""
    evidence: Evidence
    simulated_error: float
    """Its free-running validation error. The evidence has the whitened one."""
    damping: float = FIRST_DAMPING

    def __str__(self) -> str:
        return str(self.model)


@dataclass
class Fitter:
    """The data, the noise model and the budget that all candidates of a search share."""

    stretches: list[Stretch]
    validation: list[Record]
    own_starts: bool
    """Whether each stretch starts in a state of its own, as those of a continuous record do."""
    noise: Noise
    effort: Effort
    random: np.random.Generator
    tolerance: float
    band: float
    """The angular frequency, per sample, below which nearly all of the power lies."""
    given: dict[str, Any] = field(default_factory=dict)
    """The operator's options that the user has fixed."""
    closed_loop: bool = False
    wider: list[Stretch] = field(default_factory=list)
    """More inputs than the stretches have, on none of which a model may blow up."""
    portable: "Fitter | None" = None
    """A fitter of the same data that other ranks can be sent."""
    _layouts: dict[tuple[Any, ...], Windows] = field(default_factory=dict)

    @cached_property
    def _measured(self) -> np.ndarray:
        """How many training values each output has."""
        outputs = np.vstack([x.outputs[begin:end] for x, begin, end in self.stretches])
        return (~np.isnan(outputs)).sum(0)

    @property
    def is_scarce(self) -> bool:
        """Whether the data is continuous records with few values."""
        values = sum((end - begin) * x.outputs.shape[1] for x, begin, end in self.stretches)
        return self.own_starts and values < _SCARCE

    def on(self, stretches: list[Stretch]) -> "Fitter":
        """Return a fitter of other training data."""
        return replace(self, stretches=stretches, portable=None, _layouts={})

    def windows(self, sampling: Sampling, stride: int) -> Windows:
        """Lay the training stretches out."""
        stretches = self.stretches
        if self.own_starts:
            stretches = [after_dead_time(stretch, sampling) for stretch in stretches]
        return self._laid_out("training", stretches, sampling, stride)

    def problem(self, model: Model, starts: Starts, stride: int) -> Problem:
        """Return the problem in which every weight is free. New states start at zero."""
        if self.own_starts:
            known = np.zeros((len(self.stretches), 0)) if starts is None else starts
            starts = np.pad(known, ((0, 0), (0, model.size - known.shape[1])))
        windows, blocks = self.windows(model.sampling, stride), tuple(range(len(model.blocks)))
        problem = Problem(model, starts, windows, self.noise, self.effort, blocks, model.free())
        # One sample that blows up must not hide a model that more fitting would cure.
        return problem.before_blow_up() if model.units and not self.own_starts else problem

    def simulate(self, fit: Fit) -> Simulation:
        """March a fit's training windows."""
        return self.problem(fit.model, fit.starts, fit.stride).simulate()

    def leaves_noise(self, fit: Fit) -> bool:
        """Whether a fit's residual looks like a sensor's noise."""
        values = self.problem(fit.model, fit.starts, fit.stride).counted.sum()
        return fit.evidence.observations > _WHITE * values and fit.simulated_error < _NOISY

    def can_afford(self, problem: Problem, steps: int = 3) -> bool:
        """Whether some steps of descent fit in the memory, and in what is left of the budget."""
        entries = problem.windows.targets[0].size * problem.width
        affordable = steps * problem.seconds_to_linearise() < self.effort.left
        return affordable and entries <= _LARGEST_JACOBIAN

    def descend(self, problem: Problem, **limits: Any) -> tuple[Problem, Solution]:
        """Minimise, under a standard normal prior on the weights. Return the problem as it ends."""
        prior = problem.prior(1 / max(problem.counted.sum(), 1))
        solution = self.effort.minimise(problem.evaluate, problem.pack(), prior=prior, **limits)
        model, starts = problem.unpack(solution.weights)
        return replace(problem, model=model, starts=starts), solution

    def fit(
        self,
        model: Model,
        starts: Starts,
        stride: int,
        *,
        steps: int = TRIAL_STEPS,
        gain: float = TRIAL_GAIN,
        damping: float = FIRST_DAMPING,
    ) -> Fit:
        """Descend from a model, or from its starts alone if it is too large, and weigh it."""
        problem = self.problem(model, starts, stride)
        if not self.can_afford(problem):
            count = problem.poles + problem.free.sum() - model.size
            return self.weigh(self.settled(problem), float(count))
        if model.units and not self.own_starts:
            return self._fit_samples(problem, steps, gain, damping)
        problem, solution = self.descend(problem, steps=steps, gain=gain, damping=damping)
        if solution.status is Status.BLEW_UP:
            problem, solution = self.descend(self._tamed(problem), steps=steps, gain=gain)
        return replace(self.weigh(problem, solution.freedom), damping=solution.damping)

    def _fit_samples(self, problem: Problem, steps: int, gain: float, damping: float) -> Fit:
        """Descend on the samples that are not chaotic, and then on all if validation favours it."""
        stride = problem.windows.stride
        calm = replace(problem, windows=calm_windows(problem, self.random))
        calm, solution = self.descend(calm, steps=steps, gain=gain, damping=damping)
        whole, few = self.problem(calm.model, None, stride), steps // _BRIEFLY + 1
        whole = self.descend(whole, steps=few, gain=gain, damping=solution.damping)[0]
        model = min(whole.model, calm.model, key=lambda x: self.validation_error((x, None)))
        fit = self.weigh(self.problem(model, None, stride), solution.freedom)
        return replace(fit, damping=solution.damping)

    def refit(self, fit: Fit, model: Model, **limits: Any) -> Fit:
        """Descend from a changed model, with a fit's starts and stride."""
        return self.fit(model, fit.starts, fit.stride, **limits)

    def _tamed(self, problem: Problem) -> Problem:
        """Fit the windows up to where they blow up, which mostly puts that off for good."""
        whole = problem.windows
        for _ in range(_TAMINGS):
            lengths = problem.simulate().times_within(_ASTRAY)
            if (lengths >= whole.lengths).all():
                break
            part = replace(problem, windows=whole.until(lengths.clip(min=2)))
            problem = replace(self.descend(part, steps=4, gain=TRIAL_GAIN)[0], windows=whole)
        return problem

    def settled(self, problem: Problem) -> Problem:
        """Fit the starts alone."""
        held = replace(problem, blocks=(), free=np.zeros_like(problem.free))
        held = self.descend(held, steps=3, gain=TRIAL_GAIN)[0]
        return replace(problem, model=held.model, starts=held.starts)

    def weigh(self, problem: Problem, freedom: float) -> Fit:
        """Gather the evidence on a model as it stands, of which `freedom` weights were fitted."""
        simulation = problem.simulate()
        problem = problem.with_first_start().balanced(simulation)
        model, stride, unexplained = problem.model, problem.windows.stride, None
        if self.own_starts:
            fine = simulation if stride == 1 else self.problem(model, problem.starts, 1).simulate()
            errors = autocovariances(fine.misfit)
            model = replace(model, errors=errors.tolist())
            if not self.noise.order:  # Else the loss is whitened already.
                unexplained = surprise(errors, self._measured)
        windows, misfit = self.validation_misfit(model, problem.starts)
        news = weighing.whitened(misfit[:, :: stride if self.noise.order else 1], self.noise)
        evidence = Evidence(
            training=weighing.training_error(simulation),
            validation=weighing.mean_error(news, windows.importance),
            freedom=freedom + weighing.further_freedom(problem),
            observations=weighing.observations(simulation),
            held_out=(~np.isnan(misfit)).sum() / (stride * max(problem.counted.sum(), 1)),
            size=problem.width + weighing.delay_count(problem),
            surprise=unexplained,
            values=float(self._measured.sum()),
        )
        if self.runs_away(model, stride):
            evidence = replace(evidence, validation=np.inf)
        simulated = weighing.mean_error(misfit, windows.importance)
        return Fit(model, problem.starts, stride, evidence, simulated)

    def runs_away(self, model: Model, stride: int) -> bool:
        """Whether a nonlinear model blows up on inputs that it was not fitted to."""
        if not (model.units and self.wider):
            return False
        windows = self._laid_out("wider", self.wider, model.sampling, stride)
        stepper, starts = model.stepper(windows.step), windows.initial @ model.start.T
        _, outputs = march(stepper, starts, windows.drive, windows.steps)
        self.effort.charge(seconds_to_march(stepper, *windows.drive.shape[:2]))
        return not np.abs(outputs).max() < _LARGEST_MISFIT

    def validation_misfit(self, model: Model, starts: Starts) -> tuple[Windows, np.ndarray]:
        """Run the validation records freely.

        One that goes on from a training window takes over its state. A few known outputs could not
        tell the state of a model of high order, and that error would hide the model's own.
        """
        whole = [Stretch(record, 0, len(record)) for record in self.validation]
        windows = self._laid_out("validation", whole, model.sampling, 1)
        stepper, misfit = model.stepper(windows.step), np.full(windows.targets.shape, np.nan)
        substeps, dead_steps = windows.substeps, model.sampling.dead_steps
        for index, record in enumerate(self.validation):
            first, start, known = 0, model.start @ record.initial, record.known
            if record.follows and (end := self._last_state(record, model, starts)) is not None:
                first, start, known = record.follows[1] - 1, end, known[:0]
            drive = windows.drive[index, first * substeps : windows.steps[index]]
            outputs = free_run(stepper, start, drive, known, substeps, dead_steps, model.errors)
            outputs = np.nan_to_num(outputs, nan=np.inf)
            misfit[index, first : len(record)] = outputs - record.outputs[first:]
            self.effort.charge(seconds_a_free_run(stepper, len(drive), len(known)))
        return windows, misfit.clip(-_LARGEST_MISFIT, _LARGEST_MISFIT)

    def validation_error(self, *models: tuple[Model, Starts]) -> float:
        """Return the free-running error of a model with its starts, or of the median of several."""
        runs = [self.validation_misfit(*model) for model in models]
        median = np.median([misfit for _, misfit in runs], axis=0)
        return weighing.mean_error(median, runs[0][0].importance)

    def _last_state(self, record: Record, model: Model, starts: Starts) -> np.ndarray | None:
        """Return the state in which the record that another follows ends, if that was fitted."""
        assert record.follows
        before, shared = record.follows
        ends = [(x.record, x.end) for x in self.stretches]
        # The later record must also hold the inputs that are still in their dead time.
        if (
            starts is None
            or (before, len(before)) not in ends
            or model.sampling.dead_steps >= shared
        ):
            return None
        index, windows = ends.index((before, len(before))), self.windows(model.sampling, 1)
        stepper, drive = model.stepper(windows.step), windows.drive[index, : windows.steps[index]]
        self.effort.charge(seconds_to_march(stepper, 1, len(drive)))
        return march(stepper, starts[[index]], drive[None])[0][0, -1]

    def _laid_out(
        self, split: str, stretches: list[Stretch], sampling: Sampling, stride: int
    ) -> Windows:
        key = split, sampling, stride
        windows = self._layouts.pop(key, None)
        windows = windows or Windows.of(stretches, sampling, stride, smooth=self.own_starts)
        self._layouts[key] = windows  # The most recently used comes last.
        for old in list(self._layouts)[:-_LAYOUTS_KEPT]:
            self._layouts.pop(old, None)  # Another thread may have been quicker.
        return windows

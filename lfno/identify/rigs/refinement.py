"""The descent on all of a rig's data, once the search has settled the model's form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from lfno.dynamics.picard import Picard
from lfno.identify.marquardt import FIRST_DAMPING
from lfno.identify.method import Refinement
from lfno.identify.rigs import conversion
from lfno.identify.rigs.colour import centred
from lfno.identify.rigs.fitter import Fitter
from lfno.identify.rigs.noise import Noise
from lfno.identify.rigs.records import Record
from lfno.identify.rigs.residuals import BLOWN_UP, Problem
from lfno.identify.rigs.windows import cut

_WINDOW, _SHORTEST_WINDOW = 8192, 256  # Times in a window of a continuous record.
_WINDOW_ENTRIES = 2**23  # Of one window's Jacobian.
_FIRST_TIMES = 16  # For each state, of a window, on which its start is first fitted.
_GAIN, _PATIENCE = 1e-3, 2  # So many steps in a row that gain less end the refinement.
_STEPS_ON_WHOLE_RECORDS = 3
_WARIER = 1e3  # Times the damping, with which a step that was undone is tried again.
# A step is undone if it leaves the validation error this far above its least, unless the training
# error falls by over this share of that rise.
_OVERFITTED, _VALIDATION_WEIGHT = 1.1, 1 / 3


@dataclass
class _Progress:
    """All that the next step depends on, but for the weights."""

    whitened: bool = False
    stride: int | None = None
    """The search's, if the model was found on this data."""
    remembers: bool = False
    """Whether the model outlasts the search's windows, whose own starts then hid its drift."""
    damping: float = FIRST_DAMPING
    idle: int = 0
    loss: float = np.inf
    least_validation: float = np.inf
    starts: torch.Tensor | None = None
    coefficients: torch.Tensor | None = None
    scales: torch.Tensor | None = None


class RigRefinement(Refinement):
    """Steps of Levenberg-Marquardt on longer windows than the search's, and a finer stride.

    Data beyond what takes `work` in a step is left out, evenly.
    """

    def __init__(
        self,
        operator: Picard,
        fitter: Fitter,
        records: Sequence[Record],
        step: float,
        longest_stride: int,
        work: float,
        notes: dict[str, Any],
    ) -> None:
        self.operator, self.sample_step, self.progress = operator, step, _Progress(**notes)
        self.work = work
        model, total = conversion.read(operator, step), sum(map(len, records))
        probe = fitter.problem(model, None, 1)
        times = int(work * probe.windows.lengths.sum() / probe.seconds_to_linearise())
        searched = self.progress.stride or longest_stride
        # At half the search's step the integrator's own error is a sixteenth.
        self.stride = max(searched // 2, 1)
        if fitter.own_starts and total > times * self.stride:
            self.stride = searched
        window = _WINDOW_ENTRIES // (probe.width * len(model.readout))
        window = window if self.progress.remembers else min(window, _WINDOW)
        length = max(window, _SHORTEST_WINDOW) * self.stride
        length = length if fitter.own_starts else max(map(len, records))
        self.fitter = fitter.on(cut(records, length, times * self.stride))

    def step(self) -> tuple[float, bool]:
        progress = self.progress
        if progress.idle >= _PATIENCE:
            return progress.loss, False
        whole = self.problem()
        fitter, part = replace(self.fitter, noise=whole.noise), whole.before_blow_up()
        progress.loss = min(part.simulate().loss, BLOWN_UP)
        if self.operator.peers or not fitter.can_afford(part):  # The members stay as found.
            progress.idle = _PATIENCE
            return progress.loss, False
        if progress.least_validation == np.inf:
            progress.least_validation = fitter.validation_error((whole.model, whole.starts))
        # The first step on whole records mends a drift, and overshoots.
        steps = _STEPS_ON_WHOLE_RECORDS if progress.remembers else 1
        steps = min(steps, int(self.work / part.seconds_to_linearise()) or 1)
        part, solution = fitter.descend(part, steps=steps, gain=_GAIN, damping=progress.damping)
        after = replace(part, windows=whole.windows)
        if progress.whitened:
            after = replace(after, model=centred(after.simulate()))
        after = after.with_first_start()
        validation = fitter.validation_error((after.model, after.starts))
        rise, fall = validation - progress.least_validation, progress.loss - solution.loss
        is_offset = not progress.whitened and _VALIDATION_WEIGHT * rise < fall
        is_overfitted = not (validation < _OVERFITTED * progress.least_validation or is_offset)
        if is_overfitted or fitter.runs_away(after.model, self.stride):
            progress.idle, progress.damping = progress.idle + 1, _WARIER * solution.damping
            return progress.loss, progress.idle < _PATIENCE
        conversion.write(after.simulate(), self.operator, self.sample_step)
        progress.idle = 0 if solution.loss < (1 - _GAIN) * progress.loss else progress.idle + 1
        progress.least_validation = min(validation, progress.least_validation)
        progress.loss, progress.damping = solution.loss, solution.damping
        progress.starts = None if after.starts is None else torch.from_numpy(after.starts.copy())
        return progress.loss, progress.idle < _PATIENCE

    def notes(self) -> dict[str, Any]:
        return dict(vars(self.progress))

    def problem(self) -> Problem:
        """Lay the model out, and the first time find the windows' starts and the noise."""
        progress, model = self.progress, conversion.read(self.operator, self.sample_step)
        starts = None if progress.starts is None else progress.starts.numpy()
        problem = self.fitter.problem(model, starts, self.stride)
        if self.fitter.own_starts and starts is None:
            # An error in a start can grow along a window, so the first steps settle it first.
            whole, times = problem.windows, np.full(len(problem.windows), _FIRST_TIMES * model.size)
            problem = replace(problem, starts=np.repeat(model.start.T[-1:], len(whole), axis=0))
            for windows in (whole.until(times), whole.until(4 * times), whole):
                problem = self.fitter.settled(replace(problem, windows=windows))
        if progress.whitened and progress.coefficients is None:
            noise = Noise.of(problem.simulate().misfit)
            progress.coefficients, progress.scales = map(
                torch.tensor, (noise.coefficients, noise.scales)
            )
        if progress.coefficients is None or progress.scales is None:
            return problem
        return replace(problem, noise=Noise(progress.coefficients.numpy(), progress.scales.numpy()))

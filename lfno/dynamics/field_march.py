"""One run of a field's equation: from the grid to the modes, through the windows, and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from lfno.core.space.box import Box
from lfno.core.space.line import Line
from lfno.dynamics import lift
from lfno.dynamics.duhamel import Spectrum
from lfno.dynamics.equation import Equation, Split, Weights
from lfno.dynamics.interpolation import stage_inputs
from lfno.dynamics.modes import Coefficients, Modes, PairedBasis
from lfno.dynamics.term import Fields, Term, Values
from lfno.dynamics.windows import Windows, tiling

SPLINE = 5
"""The degree of a field between its grid points."""
SECOND_MODE = (2 * math.pi) ** 2
"""The unit of eigenvalues in the power law, on a box whose longest side is 1."""

_BALL = 1e4  # A solution this many deviations from its centre has blown up.
_ROUNDING = 10  # No residual can be asked for below this many machine epsilons.


@dataclass(frozen=True)
class Form:
    """All of a field operator but its weights. Times are shares of its duration."""

    box: Box
    lines: tuple[Line, ...]
    order: int
    equation: Equation
    driven: Sequence[lift.Driven]
    has_power_law: bool
    coefficients: Coefficients
    window: float
    residual: float
    halvings: int = 12
    """Enough to follow a solution well into a blow-up, and so to time it."""


class March:
    """Holds what stays fixed in a run. Weights with leading axes give a run for each."""

    def __init__(
        self,
        form: Form,
        weights: Weights,
        start: Float[Tensor, "... batch state grid"],
        signal: Float[Tensor, "batch input time *grid"],
    ) -> None:
        self.form, self.weights, self.axes = form, weights, len(form.lines)
        self.start, self.signal = form.box.open(start), form.box.open(signal.to(start))
        self.species, scales = form.equation.species, form.equation.scales
        self.modes = Modes(
            form.lines, max(scales.lengths), weights["robin"].abs(), form.coefficients
        )
        self.basis = self.modes.basis
        centres, self._input_centres = self._by_role(scales.centres)
        self._sizes, self._input_sizes = self._by_role(scales.deviations)
        self._fixed: dict[Term, Values] = {}

        self._shapes = lift.driven_shapes(form.box, form.driven, self.species, self.signal)
        self._nodal_shapes = self.basis.interpolate(self._shapes, 1) if form.driven else None
        self._held = self._held_part()
        self._offset = centres + self._sizes * self.basis.interpolate(self._held, 1).unsqueeze(-2)
        self._held_tilts, self._shape_tilts = [], []
        if any("dirichlet" in line.ends for line in form.lines):
            self._held_tilts = lift.tilts(
                self.basis, self._held.unsqueeze(-1 - self.axes), self.modes.length
            )
        if form.driven:
            self._shape_tilts = lift.tilts(self.basis, self._shapes, self.modes.length)

        self._inputs = self.basis.interpolate(self.signal, SPLINE) if signal.shape[1] else None
        first_inputs = None if self._inputs is None else self._inputs[..., :1, :]
        self._state = self._first_state(first_inputs)
        first = self._fields(self.basis.synthesise(self._state[..., :1, :]), first_inputs)
        self._split = Split(form.equation, weights, self.modes, first)
        self.spectrum = self._linear_part(self._split)

    def run(self, step: float) -> tuple[Float[Tensor, "... batch output time grid"], Windows]:
        """Return the response on the signal's grid, and the windows that led to it."""
        form, spectrum = self.form, self.spectrum
        pull = self._pull_of_the_boundary(spectrum)

        def source(nodal: Tensor, inputs: Tensor | None) -> Tensor:
            total = self._split.source(self._fields(nodal, inputs))
            if pull is None or inputs is None:
                return total
            return total + (inputs[..., None, :, :1] * pull).sum(-4)

        tolerance = max(form.residual, _ROUNDING * torch.finfo(self.start.dtype).eps)
        basis, state = self.basis, self._state
        if self.modes.paired:
            basis = PairedBasis(basis.lines, basis.factors, self._sizes[1::2] / self._sizes[::2])
            state = basis.pair(state)
        windows = Windows(
            basis, spectrum, source, _size, _BALL, tolerance=tolerance, halvings=form.halvings
        )
        drive = _by_window(self._inputs, tiling(step, form.window, forced=True)[1])
        states = windows.solve(state, self.signal.shape[2], step, form.window, drive).transpose(
            -4, -3
        )
        if isinstance(basis, PairedBasis):
            states = basis.part(states)
        return form.box.close(self._observe(states)), windows

    def _linear_part(self, split: Split) -> Spectrum:
        """Return the linear part: the terms' rates, and the power law's."""
        log_rate, power, bend, damping = self.weights["spectrum"].unsqueeze(-1).unbind(-2)
        rates = split.rates
        if self.form.has_power_law:
            positive = self.modes.eigenvalues > 0
            # Zero to a fractional power has no gradient.
            eigenvalues = torch.where(positive, self.modes.eigenvalues, 1) / SECOND_MODE
            root = eigenvalues ** (power / 2) * positive
            rates = rates + log_rate.exp() * root * (root + bend)
        if self.form.order == 1:
            return Spectrum(rates)
        return Spectrum(*torch.broadcast_tensors(rates, damping))

    def _by_role(self, values: Sequence[float]) -> Sequence[Float[Tensor, "variable 1 1"]]:
        """Split a number for each variable into the species' and the inputs'."""
        return self.start.new_tensor(values)[:, None, None].tensor_split([self.species])

    def _moving_part(self, steps: int | None = None) -> Tensor:
        """Return the lift that follows the inputs, as (batch, species, time, *grid)."""
        inputs = self.signal[:, :, :steps].flatten(3)
        return lift.follow(self._shapes.flatten(2), inputs).unflatten(-1, self.signal.shape[3:])

    def _held_part(self) -> Float[Tensor, "... batch species grid"]:
        own = self.start.narrow(-1 - self.axes, 0, self.species)
        if self.form.driven:
            own = own - self._moving_part(1)[:, :, 0]
        gain, constant = (x[(..., *[None] * self.axes)] for x in self.weights["held"].unbind(-1))
        return gain * self.form.box.blend(own) + constant

    def _first_state(self, inputs: Tensor | None) -> Float[Tensor, "... species order mode"]:
        """Return the modes of the start less its held part. They include the moving part."""
        lifted = self._held + self._moving_part(1)[:, :, 0] if self.form.driven else self._held
        nodal = self.basis.project(self.start - self._for_every_state(lifted), SPLINE)
        nodal = nodal.unflatten(-2, (self.form.order, -1)).transpose(-3, -2)
        if self._nodal_shapes is not None and inputs is not None:
            moving = lift.follow(self._nodal_shapes, inputs)
            nodal = nodal + pad(moving, (0, 0, 0, self.form.order - 1))
        return self.basis.analyse(nodal)

    def _pull_of_the_boundary(self, spectrum: Spectrum) -> Tensor | None:
        """Return the source for a unit of each input, as (..., input, species, 1, node).

        Each mode relaxes towards its share of the moving lift, so no input is differentiated.
        """
        if self._nodal_shapes is None:
            return None
        pulled = spectrum.rates.unsqueeze(-3) * self.basis.analyse(self._nodal_shapes)
        return self.basis.synthesise(pulled).unsqueeze(-2)

    def _fields(self, nodal: Tensor, inputs: Tensor | None) -> Fields:
        """Return what the terms read, from the state and the inputs at the nodes."""
        free, tilts, sizes = nodal, self._held_tilts, self._sizes
        if self._nodal_shapes is not None and inputs is not None:
            free = nodal - lift.follow(self._nodal_shapes, inputs)
            moving = [lift.follow(tilt, inputs) for tilt in self._shape_tilts]
            tilts = [held + tilt for held, tilt in zip(tilts, moving, strict=True)]
        variables = _channels(torch.addcmul(self._offset, sizes, nodal))
        if inputs is not None:
            variables += _channels(torch.addcmul(self._input_centres, self._input_sizes, inputs))
        slopes = [_channels(sizes * tilt) for tilt in tilts]
        return Fields(variables, self.modes.calculus, _channels(sizes * free), slopes, self._fixed)

    def _observe(self, states: Float[Tensor, "... order species time mode"]) -> Tensor:
        """Return the outputs on the grid."""
        axes, grid = self.axes, self.signal.shape[3:]
        matrix, constant = self.weights["readout"][..., :-1], self.weights["readout"][..., -1:]

        def read(states: Tensor) -> Tensor:
            return (matrix @ states.flatten(-axes) + constant).unflatten(-1, grid)

        flat = states.flatten(-4, -3).flatten(-2)
        seen = (matrix.to(flat.dtype) @ flat).unflatten(-1, states.shape[-2:])
        response = self.basis.on_grid(seen, grid)
        response = response + read(self._for_every_state(self._held)).unsqueeze(-1 - axes)
        if self._nodal_shapes is not None:
            # The modes vanish on the faces, so their share of the lift gives way to all of it.
            missed = self._shapes - self.basis.on_grid(self.basis.analyse(self._nodal_shapes), grid)
            moving = lift.follow(missed.flatten(2), self.signal.flatten(3)).flatten(2)
            extra = matrix[..., : self.species] @ moving
            response = response + extra.unflatten(-1, self.signal.shape[2:])
        response.select(-1 - axes, 0).copy_(read(self.start))
        return response

    def _for_every_state(self, values: Float[Tensor, "... species grid"]) -> Tensor:
        """Append zeros for the species' rates of change."""
        return pad(values, (0, 0) * self.axes + (0, self.species * (self.form.order - 1)))


def _channels(values: Float[Tensor, "... channel time node"]) -> tuple[Values, ...]:
    return (values,) if values.shape[-3] == 1 else values.unsqueeze(-3).unbind(-4)


def _by_window(
    inputs: Float[Tensor, "batch input time node"] | None, substeps: int
) -> Float[Tensor, "window batch input stage node"] | None:
    if inputs is None:
        return None
    stages = stage_inputs(inputs.mT.flatten(1, 2), "cubic", substeps)
    return stages.unflatten(-1, (inputs.shape[1], -1)).permute(1, 0, 3, 2, 4)


def _size(state: Tensor) -> Tensor:
    return state[..., 0, :].flatten(-2).norm(dim=-1).nan_to_num(math.inf)

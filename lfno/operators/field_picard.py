"""The weight-tied Picard operator on fields, with a learned spectrum and nonlinearity."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from lfno.core.duhamel import Spectrum
from lfno.core.grid import Spacing, check_at_least, check_signal, time_step
from lfno.core.interpolation import stage_inputs
from lfno.core.reaction import Reaction, Term
from lfno.core.space.box import Boundary, Box
from lfno.core.space.eigenbasis import Eigenbasis, laplacian
from lfno.core.windows import Stop, Windows, tiling
from lfno.data import DataSpec
from lfno.errors import InputError
from lfno.traits import Traits

SPLINE = 5  # The degree of a field between its grid points.
MAX_NODES = 2**18
_BALL = 1e4  # In deviations of the response.
_SECOND_MODE = (2 * math.pi) ** 2  # Eigenvalues are in this unit, on a box whose longest side is 1.


class FieldPicard(nn.Module):
    """u = S(t) u₀ + ∫ S(t - τ) N(u, ∇u, f, x)(τ) dτ, iterated window by window to a residual.

    S acts on each eigenfunction of the Laplacian, at a learned rate a λ^power + b λ^(power / 2).
    `lfno fit` chooses every option that is not given. A bare module has the values in brackets.

    Args:
        species: Fields in u, hidden ones included [the outputs].
        order: Derivatives in time: 1, or 2 for beams and waves [1].
        boundary: `dirichlet`, `neumann`, `robin` or `periodic`, or one for each face [neumann].
        closed: Whether a periodic grid repeats its first point at the end [no].
        kind: Whether the eigenfunctions are waves or polynomials [polynomial].
        size: Eigenfunctions along each side [24].
        max_step: The longest window [one time step].
        power: 1 for diffusion and waves, 2 for beams, or a fraction [1].
        free_spectrum: Whether `power` and b are learned too [no].
        degree: The highest degree of a monomial in the species [3].
        terms: The monomials, each as its species and then its factors. These are numbered through
            the species, the inputs, the species' slopes along each axis, and the positions.
        units: Tanh units beside the monomials [0].
        diffusion: Each species' a, in physical units, if it is known and so not learned.
        reaction: For one species, the known polynomial's coefficients of 1, u, u² and so on.
        residual: A window's iteration ends at this relative change.
    """

    traits = Traits(
        any_duration=True,
        stops=True,
        inspected_as="equation",
        points_at_a_time=2**22,  # It works on one window of a few modes, whatever the grid.
    )
    profile: Tensor
    known: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        species: int | None = None,
        order: Literal[1, 2] | None = None,
        boundary: Boundary | None = None,
        closed: bool | None = None,
        kind: Literal["trigonometric", "polynomial"] | None = None,
        size: list[int] | None = None,
        max_step: float | None = None,
        power: float | None = None,
        free_spectrum: bool | None = None,
        degree: int | None = None,
        terms: list[list[int]] | None = None,
        units: int | None = None,
        diffusion: list[float] | None = None,
        reaction: list[float] | None = None,
        residual: float | None = None,
        initial_channels: int = 0,
        spec: DataSpec | None = None,
    ) -> None:
        super().__init__()
        shape, spacing = (spec.shape, spec.spacing) if spec else ((50, 25), (0.02, 1 / 24))
        if (axes := len(shape) - 1) < 1 or min(shape[1:]) < 4:
            raise InputError("FieldPicard needs a space axis, and 4 points along each.")
        self.in_channels, self.species, self.order = (
            in_channels,
            species or out_channels,
            order or 1,
        )
        sizes, states = size or [24] * axes, self.species * self.order
        check_at_least(out_channels, **{"species times order": states})
        check_at_least(0, degree=degree or 0, units=units or 0)
        if len(sizes) != axes or min(sizes) < 2 or math.prod(sizes) > MAX_NODES:
            raise InputError(f"`size` needs {axes} counts from 2, {MAX_NODES:,} at most in all.")
        self.box = Box.of(boundary or "neumann", axes, bool(closed))
        lengths = self.box.lengths(shape[1:], spacing[1:])
        self.length, self.duration = max(lengths), shape[0] * spacing[0]
        self.lines = self.box.lines(kind or "polynomial", [x / self.length for x in lengths], sizes)
        self.max_step, self.residual = max_step or spacing[0], residual or 1e-7
        self.halvings, self.free_spectrum = 12, bool(free_spectrum)
        if terms is None:
            terms = simple_terms(self.species, in_channels, 0 if reaction else degree or 3)
        reads = self.species + in_channels
        self.reaction = Reaction(self.species, [*map(tuple, terms)], units or 0, reads)

        def weight(values: object) -> nn.Parameter:
            return nn.Parameter(torch.as_tensor(values, dtype=torch.float64).clone())

        self.spectrum = weight([[0.0, power or 1.0, 0.0, 0.0]] * self.species)
        """For each species: log a, the power, b, and at second order the damping."""
        self.robin = weight([[0.1, 0.1]] * axes)
        self.held = weight([[1.0, 0.0]] * self.species)
        """The boundary's value, as a gain on the start's own, and a constant."""
        self.start = weight(torch.zeros(states, initial_channels + 1))
        self.readout = weight(torch.eye(out_channels, states + 1))
        self.register_buffer("profile", torch.zeros(states, *shape[1:], dtype=torch.float64))
        self.register_buffer("known", self._on_unit_scale(reaction, spec), persistent=False)
        self.knows_diffusion = diffusion is not None
        if diffusion is not None:
            if len(diffusion) != self.species or min(diffusion) <= 0:
                raise InputError(f"`diffusion` needs {self.species} positive numbers.")
            self.spectrum.data[:, 0] = (torch.tensor(diffusion).double() / self.rate_unit()).log()

    def forward(
        self, signal: Tensor, spacing: Spacing | None = None, *, initial: Tensor | None = None
    ) -> Tensor:
        """Predict the response. From where a sample blows up, it is NaN."""
        return self.solve(signal, spacing, initial)[0].to(signal.dtype)

    def stop(
        self, signal: Tensor, spacing: Spacing | None = None, *, initial: Tensor | None = None
    ) -> Stop | None:
        """Say when one sample blows up."""
        stop = self.solve(signal, spacing, initial)[1].stop()
        return stop and Stop(stop.time * self.duration, (stop.blow_up or stop.time) * self.duration)

    def solve(
        self, signal: Tensor, spacing: Spacing | None, initial: Tensor | None
    ) -> tuple[Tensor, Windows]:
        """Return the response and its windows. Weights with leading axes give one for each."""
        check_signal(signal, self.in_channels, 1 + len(self.lines))
        step = time_step(signal, spacing, self.duration) / self.duration
        window, steps, axes = self.max_step / self.duration, signal.shape[2], len(self.lines)
        with torch.autocast(signal.device.type, enabled=False):
            basis, eigenvalues = laplacian(self.lines, self.robin.abs())
            start = self.box.open(self._start(initial, signal))
            grid, per_point = start.shape[-axes:], (..., *[None] * axes)
            held = self.box.blend(start.narrow(-1 - axes, 0, self.species))
            held = self.held[..., 0][per_point] * held + self.held[..., 1][per_point]
            lifted = _padded(held, -1 - axes, start.shape[-1 - axes])
            state = basis.analyse(basis.project(start - lifted, SPLINE))
            windows = Windows(
                basis,
                self.rates(eigenvalues),
                self._nonlinearity(basis, held),
                lambda state: state[..., 0, :].flatten(-2).norm(dim=-1).nan_to_num(math.inf),
                _BALL,
                tolerance=max(self.residual, 10 * torch.finfo(state.dtype).eps),
                halvings=self.halvings,
            )
            state = state.unflatten(-2, (self.order, -1)).transpose(-3, -2)
            drive = self._drive(basis, signal, tiling(step, window, forced=True)[1])
            states = windows.solve(state, steps, step, window, drive).transpose(-4, -3)
            return self.box.close(self._observe(basis, states, start, lifted, grid)), windows

    def rates(self, eigenvalues: Tensor) -> Spectrum:
        """Return the linear part at the Laplacian's eigenvalues, in units of the duration."""
        log_rate, power, bend, damping = self.spectrum.unsqueeze(-1).unbind(-2)
        positive = eigenvalues > 0
        root = (torch.where(positive, eigenvalues, 1) / _SECOND_MODE) ** (power / 2) * positive
        rates = log_rate.exp() * root * (root + bend)
        return Spectrum(rates, damping.expand_as(rates) if self.order == 2 else None)

    def rate_unit(self) -> Tensor:
        """Return, for each species, the physical a that log a = 0 stands for."""
        return (self.length**2 / _SECOND_MODE) ** self.spectrum.data[
            :, 1
        ] / self.duration**self.order

    def learned(self) -> dict[str, Tensor]:
        """Return which weights Levenberg-Marquardt fits. The data shows the others directly."""
        masks = {name: torch.zeros_like(x, dtype=torch.bool) for name, x in self.named_parameters()}
        for name in masks:
            masks[name] |= name.startswith("reaction.")
        seen, is_robin = (
            min(self.species, len(self.readout)),
            [[end == "robin" for end in ends] for ends in self.box.ends],
        )
        masks["spectrum"][:, 0] = not self.knows_diffusion
        masks["spectrum"][:, 1:3] = self.free_spectrum
        masks["spectrum"][:, 3] = self.order == 2
        masks["robin"][:] = torch.tensor(is_robin)
        masks["held"][:, 1] = bool(masks["robin"].any())
        masks["start"][seen:] = masks["readout"][seen:] = True
        return masks

    def _start(self, initial: Tensor | None, signal: Tensor) -> Tensor:
        """Return every state at time 0, as (..., batch, state, *grid)."""
        batch, grid = len(signal), signal.shape[3:]
        given = self.start.new_empty(batch, 0, *grid) if initial is None else initial.to(self.start)
        if given.shape != (expected := (batch, self.start.shape[-1] - 1, *grid)):
            raise InputError(f"`initial` must be shaped {expected}, got {tuple(given.shape)}.")
        start = (self.start[..., :-1] @ given.flatten(2) + self.start[..., -1:]).unflatten(-1, grid)
        return start + self.box.resample(self.profile, self.lines, grid, SPLINE)

    def _drive(self, basis: Eigenbasis, signal: Tensor, substeps: int) -> Tensor | None:
        """Return the inputs as (window, batch, channel, node in time, node)."""
        if not self.in_channels:
            return None
        nodal = basis.interpolate(self.box.open(signal.to(self.start)), SPLINE)
        stages = stage_inputs(nodal.mT.flatten(1, 2), "cubic", substeps)
        return stages.unflatten(-1, (self.in_channels, -1)).permute(1, 0, 3, 2, 4)

    def _nonlinearity(
        self, basis: Eigenbasis, held: Tensor
    ) -> Callable[[Tensor, Tensor | None], Tensor]:
        """Return N as a function of u less its `held` part, both at the nodes."""
        axes, table = len(self.lines), self.reaction.table()
        first_slope = self.species + self.in_channels
        sloped = not self.reaction.variables.isdisjoint(
            range(first_slope, first_slope + axes * self.species)
        )
        tilts = [
            basis.interpolate(
                held.diff(dim=k - axes).mean(k - axes, keepdim=True).expand_as(held), 1
            ).unsqueeze(-2)
            / side.grid(held.shape[k - axes])[1]
            for k, side in enumerate(self.lines)
            if sloped
        ]
        offset = basis.interpolate(held, 1).unsqueeze(-2)
        mesh = np.meshgrid(
            *(np.interp(x.nodes, [0, x.length], [-1, 1]) for x in self.lines), indexing="ij"
        )
        positions = [torch.tensor(x).flatten().to(offset) for x in mesh]

        def nonlinearity(free: Tensor, inputs: Tensor | None) -> Tensor:
            u = free + offset
            variables = [*u.split(1, dim=-3), *(() if inputs is None else inputs.split(1, dim=-3))]
            for axis in range(axes):
                slopes = basis.slope(free, axis) + tilts[axis] if sloped else u
                variables += slopes.split(1, dim=-3)
            source = self.reaction([*variables, *positions], table)
            return source + _horner(self.known, u) if len(self.known) else source

        return nonlinearity

    def _observe(
        self, basis: Eigenbasis, states: Tensor, start: Tensor, lifted: Tensor, grid: Sequence[int]
    ) -> Tensor:
        """Map (..., order, species, time, mode) to the outputs on the grid."""
        axes, matrix, constant = len(grid), self.readout[..., :-1], self.readout[..., -1:]
        seen = (matrix @ states.flatten(-4, -3).flatten(-2)).unflatten(-1, states.shape[-2:])
        first, offset = (
            (matrix @ x.flatten(-axes) + constant).unflatten(-1, grid) for x in (start, lifted)
        )
        response = basis.on_grid(seen, grid).add_(offset.unsqueeze(-1 - axes))
        response.select(-1 - axes, 0).copy_(first)
        return response

    def _on_unit_scale(self, reaction: list[float] | None, spec: DataSpec | None) -> Tensor:
        if reaction is None:
            return torch.empty(0, dtype=torch.float64)
        if self.species != 1:
            raise InputError("A known `reaction` is for one species.")
        units = spec.statistics["response"] if spec else None
        centre, deviation = (units.centre[0], units.deviation[0]) if units else (0.0, 1.0)
        shifted = np.polynomial.Polynomial(reaction)(np.polynomial.Polynomial([centre, deviation]))
        return torch.tensor(shifted.coef) * (self.duration**self.order / deviation)


def simple_terms(species: int, inputs: int, degree: int) -> list[list[int]]:
    """Return every monomial in the species up to a degree, and each input alone."""
    products = (combinations_with_replacement(range(species), k) for k in range(degree + 1))
    monomials: list[Term] = [monomial for group in products for monomial in group]
    monomials += [(species + index,) for index in range(inputs)]
    return [[target, *monomial] for target in range(species) for monomial in monomials]


def _horner(coefficients: Tensor, u: Tensor) -> Tensor:
    total = torch.zeros_like(u)
    for coefficient in coefficients.flip(0):
        total = torch.addcmul(coefficient, total, u)
    return total


def _padded(values: Tensor, axis: int, size: int) -> Tensor:
    """Append zeros along a negative axis."""
    return nn.functional.pad(values, (0, 0) * (-1 - axis) + (0, size - values.shape[axis]))

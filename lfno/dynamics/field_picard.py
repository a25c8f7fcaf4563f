"""The weight-tied Picard operator on fields, with a learned equation."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn

from lfno.core.grid import Spacing, check_at_least, check_signal, time_step
from lfno.core.space.box import Boundary, Box
from lfno.data import DataSpec, are_complex
from lfno.dynamics import naming
from lfno.dynamics.equation import Equation, Weights
from lfno.dynamics.factors import Product, Variable
from lfno.dynamics.field_march import SECOND_MODE, SPLINE, Form, March
from lfno.dynamics.lift import Driven
from lfno.dynamics.modes import Coefficients
from lfno.dynamics.term import Entry, Vocabulary
from lfno.dynamics.windows import Stop, Windows
from lfno.errors import InputError
from lfno.traits import Traits

MAX_NODES = 2**18
_BARE_GRID = (50, 25), (0.02, 1 / 24)  # The shape and spacing of a module that is given no data.
_BARE_SIZE, _BARE_DEGREE, _BARE_RESIDUAL = 24, 3, 1e-7  # Options that no search has chosen.
_FIRST_ROBIN = 0.1  # Near an insulated end, but off zero, where its absolute value has a kink.
_FAR = 10.0  # Powers of a variable this many deviations from zero are too alike to tell apart.
# The library's highest degree for up to so many species, which keeps it to a few hundred terms.
_DEGREES = {2: 5, 4: 3, 12: 2, math.inf: 1}


class FieldPicard(nn.Module):
    """u = S(t) u₀ + ∫ S(t - τ) N(u, ∇u, f, x)(τ) dτ, iterated window by window to a residual.

    S integrates the equation's linear derivatives exactly, and N is the rest of it. `lfno fit`
    chooses every option that is not given. A bare module has the values in brackets.

    Args:
        species: Fields in u, hidden ones included [the outputs].
        order: Derivatives in time: 1, or 2 for beams and waves [1].
        boundary: `dirichlet`, `neumann`, `robin` or `periodic`, or one for each face [neumann].
        closed: Whether a periodic grid repeats its first point at the end [no].
        driven: Dirichlet values that follow an input, each as the numbers of a species, a face and
            an input, and a gain on the unit scale [none].
        kind: Whether the eigenfunctions are waves or polynomials [polynomial].
        size: Eigenfunctions along each side [24].
        max_step: The longest window [one time step].
        power: Beside the terms, each eigenfunction decays at a λ^power + b λ^(power / 2). It is 1
            for diffusion and waves, 2 for beams, a fraction, or 0 for no such part [1].
        free_spectrum: Whether `power` and b are learned too [no].
        degree: The highest degree of a monomial in the species [3].
        terms: The equation's terms by name, such as `u*u_x`. A list of numbers is a monomial on the
            unit scale: its species, and then its factors, numbered through the species, the
            inputs, the species' slopes along each axis, and the positions.
        known: Terms by name, with coefficients in physical units that are not learned.
        forbid: Terms by name, which the search leaves out.
        units: Tanh units beside the terms [0].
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
    deviations: Tensor
    """The standard deviation of each coefficient that a fit gave a named term."""
    spectrum_deviations: Tensor
    unexplained: Tensor
    """The error of that fit, less its white noise."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        species: int | None = None,
        order: Literal[1, 2] | None = None,
        boundary: Boundary | None = None,
        closed: bool | None = None,
        driven: list[tuple[int, int, int, float]] | None = None,
        kind: Literal["trigonometric", "polynomial"] | None = None,
        size: list[int] | None = None,
        max_step: float | None = None,
        power: float | None = None,
        free_spectrum: bool | None = None,
        degree: int | None = None,
        terms: list[str] | list[list[int]] | None = None,
        known: dict[str, float] | None = None,
        forbid: list[str] | None = None,
        units: int | None = None,
        diffusion: list[float] | None = None,
        reaction: list[float] | None = None,
        residual: float | None = None,
        initial_channels: int = 0,
        spec: DataSpec | None = None,
    ) -> None:
        super().__init__()
        shape, spacing = (spec.shape, spec.spacing) if spec else _BARE_GRID
        if not 1 <= (axes := len(shape) - 1) <= 3 or min(shape[1:]) < 4:
            raise InputError("FieldPicard needs one to three space axes, and 4 points along each.")
        self.in_channels, self.species, self.order = (
            in_channels,
            species or out_channels,
            order or 1,
        )
        sizes, states = size or [_BARE_SIZE] * axes, self.species * self.order
        check_at_least(out_channels, **{"species times order": states})
        check_at_least(0, degree=degree or 0, units=units or 0)
        if len(sizes) != axes or min(sizes) < 2 or math.prod(sizes) > MAX_NODES:
            raise InputError(f"`size` needs {axes} counts from 2, {MAX_NODES:,} at most in all.")
        self.box = Box.of(boundary or "neumann", axes, bool(closed))
        lengths = self.box.lengths(shape[1:], spacing[1:])
        self.length, self.duration = max(lengths), shape[0] * spacing[0]
        self.lines = self.box.lines(kind or "polynomial", [x / self.length for x in lengths], sizes)
        self.free_spectrum, self.knows_diffusion = bool(free_spectrum), diffusion is not None

        scales = naming.Scales(*self._statistics(spec), lengths, self.duration**self.order)
        self.vocabulary = self._vocabulary(scales, degree, spec)
        if terms is None:
            highest = 0 if reaction else degree or _BARE_DEGREE
            terms = naming.monomials(self.species, in_channels, highest)
        names = [term for term in terms if isinstance(term, str)]
        numbered = [term for term in terms if not isinstance(term, str)]
        entries = naming.by_name(names, self.vocabulary)
        entries += [naming.by_numbers(term, self.species, scales) for term in numbered]
        self.reaction = Equation(
            self.species, entries, self._known(known or {}, reaction or []), units or 0, scales
        )
        self.form = Form(
            self.box,
            self.lines,
            self.order,
            self.reaction,
            self._checked(driven or []),
            has_power_law=power != 0,
            coefficients=self._kind_of_coefficients(bool(names), bool(driven or power != 0)),
            window=(max_step or spacing[0]) / self.duration,
            residual=residual or _BARE_RESIDUAL,
        )

        self.spectrum = _weight([[0.0, power or 1.0, 0.0, 0.0]] * self.species)
        """For each species: log a, the power, b, and at second order the damping."""
        self.robin = _weight([[_FIRST_ROBIN] * 2] * axes)
        self.held = _weight([[1.0, 0.0]] * self.species)
        """The boundary's value, as a gain on the start's own, and a constant."""
        self.start = _weight(torch.zeros(states, initial_channels + 1))
        self.readout = _weight(torch.eye(out_channels, states + 1))
        self.register_buffer("profile", torch.zeros(states, *shape[1:], dtype=torch.float64))
        self.has_named_terms = bool(names)
        if names:
            self.register_buffer("deviations", torch.full((len(entries),), math.nan).double())
            self.register_buffer("spectrum_deviations", torch.full_like(self.spectrum, math.nan))
            self.register_buffer("unexplained", torch.tensor(math.nan).double())
        if diffusion is not None:
            if len(diffusion) != self.species or min(diffusion) <= 0:
                raise InputError(f"`diffusion` needs {self.species} positive numbers.")
            self.spectrum.data[:, 0] = (_weight(diffusion).data / self.rate_unit()).log()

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
        """Return the response and its windows."""
        check_signal(signal, self.in_channels, 1 + len(self.lines))
        step, weights = time_step(signal, spacing, self.duration), dict(self.named_parameters())
        with torch.autocast(signal.device.type, enabled=False):
            start = self.starting_state(weights, signal, initial)
            return March(self.form, weights, start, signal).run(step / self.duration)

    def starting_state(
        self, weights: Weights, signal: Tensor, initial: Tensor | None
    ) -> Float[Tensor, "... batch state grid"]:
        """Return every state at time 0: affine in the initial channels, plus a fixed profile."""
        batch, grid, matrix = len(signal), signal.shape[3:], weights["start"]
        given = matrix.new_empty(batch, 0, *grid) if initial is None else initial.to(matrix)
        if given.shape != (expected := (batch, matrix.shape[-1] - 1, *grid)):
            raise InputError(f"`initial` must be shaped {expected}, got {tuple(given.shape)}.")
        start = (matrix[..., :-1] @ given.flatten(2) + matrix[..., -1:]).unflatten(-1, grid)
        return start + self.box.resample(self.profile, self.lines, grid, SPLINE)

    def poles(self) -> tuple[Float[Tensor, " mode"], Complex[Tensor, "species mode"]]:
        """Return each mode's wavenumber, and its slower pole with every variable at its centre."""
        grid = self.profile.shape[1:]
        start, signal = (
            torch.zeros_like(self.profile),
            self.profile.new_zeros(self.in_channels, *grid),
        )
        march = March(self.form, dict(self.named_parameters()), start[None], signal[None, :, None])
        poles = 0j - march.spectrum.rates.flatten(0, -2)
        if march.spectrum.damping is not None:
            damping = march.spectrum.damping.flatten(0, -2)
            poles = (damping**2 / 4 + poles).sqrt() - damping / 2
        return march.modes.eigenvalues.sqrt() / self.length, poles / self.duration

    def rate_unit(self) -> Float[Tensor, " species"]:
        """Return, for each species, the physical a that log a = 0 stands for."""
        powers = self.spectrum.data[:, 1]
        return (self.length**2 / SECOND_MODE) ** powers / self.duration**self.order

    def learned(self) -> dict[str, Tensor]:
        """Return which weights Levenberg-Marquardt fits. The data shows the others directly."""
        masks = {
            name: torch.full_like(weight, name.startswith("reaction."), dtype=torch.bool)
            for name, weight in self.named_parameters()
        }
        observed = min(self.species, len(self.readout))
        is_robin = [[end == "robin" for end in ends] for ends in self.box.ends]
        masks["spectrum"][:, 0] = self.form.has_power_law and not self.knows_diffusion
        masks["spectrum"][:, 1:3] = self.free_spectrum
        masks["spectrum"][:, 3] = self.order == 2
        masks["robin"][:] = torch.tensor(is_robin)
        masks["held"][:, 1] = bool(masks["robin"].any())
        masks["start"][observed:] = masks["readout"][observed:] = True
        return masks

    def _statistics(self, spec: DataSpec | None) -> tuple[list[float], list[float]]:
        """Return each variable's centre and deviation. A hidden species is on the unit scale."""
        count = self.species + self.in_channels
        centres, deviations = [0.0] * count, [1.0] * count
        if spec is not None:
            response = spec.statistics["response"]
            observed = min(self.species, len(response.centre))
            centres[:observed] = response.centre[:observed]
            deviations[:observed] = response.deviation[:observed]
            inputs = [spec.statistics[x] for x in ("forcing", "parameters") if x in spec.statistics]
            centres[self.species :] = [centre for role in inputs for centre in role.centre]
            deviations[self.species :] = [size for role in inputs for size in role.deviation]
        return centres, deviations

    def _vocabulary(
        self, scales: naming.Scales, degree: int | None, spec: DataSpec | None
    ) -> Vocabulary:
        pairs = zip(scales.centres, scales.deviations, strict=True)
        origins = tuple(centre if abs(centre) > _FAR * size else 0.0 for centre, size in pairs)
        usual = next(degree for most, degree in _DEGREES.items() if self.species <= most)
        periodic = tuple(line.periodic for line in self.lines)
        outputs = spec.names["response"] if spec else []
        is_complex = are_complex(outputs) and len(outputs) == self.species
        highest = usual if degree is None else degree
        return Vocabulary(self.species, origins, periodic, highest, is_complex)

    def _kind_of_coefficients(self, has_names: bool, needs_real_rates: bool) -> Coefficients:
        if not has_names or self.order == 2:
            return "real"
        if self.vocabulary.is_complex:
            return "real" if needs_real_rates else "paired"
        return "travelling" if all(self.vocabulary.periodic) else "real"

    def _known(self, known: dict[str, float], reaction: list[float]) -> dict[Entry, float]:
        if reaction and self.species != 1:
            raise InputError("A known `reaction` is for one species.")
        named = dict(zip(naming.by_name(list(known), self.vocabulary), known.values(), strict=True))
        powers = [Entry(0, Product.of(*[Variable(0)] * power)) for power in range(len(reaction))]
        return {
            entry: value for entry, value in zip(powers, reaction, strict=True) if value
        } | named

    def _checked(self, driven: Sequence[tuple[int, int, int, float]]) -> list[Driven]:
        faces = [end for ends in self.box.ends for end in ends]
        held = [face for face, end in enumerate(faces) if end == "dirichlet"]
        for species, face, given, _ in driven:
            if not (0 <= species < self.species and face in held and 0 <= given < self.in_channels):
                raise InputError(
                    f"Each of `driven` needs a species below {self.species}, one of the Dirichlet "
                    f"faces {held}, and an input below {self.in_channels}."
                )
        return [Driven(*each) for each in driven]


def _weight(values: object) -> nn.Parameter:
    return nn.Parameter(torch.as_tensor(values, dtype=torch.float64).clone())

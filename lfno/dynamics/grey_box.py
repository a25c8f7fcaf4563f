"""The Picard operator of a known equation, whose constants are estimated."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from lfno.data import DataSpec
from lfno.dynamics import expressions
from lfno.dynamics.expressions import argument, operate
from lfno.dynamics.formula import formula_for
from lfno.dynamics.interpolation import Interpolation
from lfno.dynamics.physics import Physics
from lfno.dynamics.picard import Picard
from lfno.errors import InputError
from lfno.estimates import Estimate, HasConstants


class GreyBox(Picard, HasConstants):
    """dy/dt = physics(t, y, f) + any learned correction.

    Each rate and each output is one unit of a `Picard` model, and each constant is a weight in that
    unit's arguments. So it predicts, streams and exports as any other does.

    Args:
        physics: The path of a function of (t, y, f). Its arguments with defaults are estimated.
        measured: The state that each output measures, by default the first ones; or the path of a
            function like `physics`, which returns the outputs.
        guesses: Constants to start from, in place of the function's defaults.
        bounds: The least and the greatest value of some constants. If they are equal, it is held.
        correction: Whether to add learned units to the rates, where they lower the error.
        initial: A rough value of each state, if the function is not finite where hidden ones are 0.
        states: The length of y. By default the least that the function accepts.
        delay: The dead time of the inputs, in the unit of the time step. By default none.
        interpolation: As for `Picard`. A fit chooses it, and each option below.
        max_step: As for `Picard`.
        start: As for `Picard`.
        errors: As for `Picard`.
        units: Those of the correction.
        equations: The physics as a table of arithmetic, which is all that a checkpoint keeps of it.
    """

    deviations: Tensor
    """Of the constants."""
    validation_errors: Tensor
    """Alone, and with a correction. NaN if that gained nothing, and both if it was not tried."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        physics: str,
        measured: list[int] | int | str | None = None,
        guesses: dict[str, float] | None = None,
        bounds: dict[str, tuple[float | None, float | None]] | None = None,
        correction: bool = False,
        initial: list[float] | None = None,
        states: int | None = None,
        delay: float | list[list[float]] | None = None,
        interpolation: Interpolation | None = None,
        max_step: float | None = None,
        start: Literal["rest", "learned"] | None = None,
        errors: list[list[float]] | None = None,
        units: dict[str, int] | None = None,
        equations: dict[str, Any] | None = None,
        spec: DataSpec,
    ) -> None:
        if equations is None:
            raise InputError(f"A fit has to read {physics} first: use `--operator picard`.")
        self.physics, self.corrects = Physics.from_plain(equations), correction
        rates, outputs = self.physics.rates, self.physics.outputs
        if (self.physics.inputs, len(outputs)) != (in_channels, out_channels):
            raise InputError(
                f"`measured` gives {len(outputs)} output(s), but the data has {out_channels}."
            )
        self.bounds, self.guesses = _checked(self.physics.defaults, bounds or {}, guesses or {})
        self.sizes = {name: 2.0 ** math.frexp(guess)[1] for name, guess in self.guesses.items()}
        """A constant is this times its weight. A power of two keeps its every bit."""
        factors = [1.0] * (len(rates) + in_channels) + list(self.sizes.values())
        scaled = [operate("multiply", x, argument(index)) for index, x in enumerate(factors)]
        self.formulas = tuple(map(formula_for, expressions.evaluate(rates + outputs, scaled)))
        self.first_state = initial or [0.0] * (len(rates) - self.physics.has_clock)
        if len(self.first_state) != len(rates) - self.physics.has_clock:
            raise InputError(f"`initial` needs one value for each state, got {initial}.")
        read = expressions.arguments_of(rates)
        super().__init__(
            in_channels,
            out_channels,
            states=len(rates),
            units=units or {},
            delay=delay,
            integrators=sum(index not in read for index in range(len(rates))),
            errors=errors,
            interpolation=interpolation,
            max_step=max_step,
            start=start,
            initial_channels=spec.operator_channels("initial"),
            extent=spec.extent,
            band=spec.band,
        )
        if len(self.taps) != in_channels:
            raise InputError("A grey box reads each input once, so it has one `delay` for each.")
        for name, size in {"deviations": len(self.guesses), "validation_errors": 2}.items():
            self.register_buffer(name, torch.full((size,), math.nan, dtype=torch.float64))
        self._wire(spec)

    def _add_weights(self, size: int, outputs: int, initial_channels: int) -> None:
        self.units = (*self.formulas, *self.units)
        super()._add_weights(size, outputs, initial_channels)

    @torch.no_grad()
    def _wire(self, spec: DataSpec) -> None:
        """Set the weights that give the physics, with its states in their own units."""
        size, reads = len(self.dynamics), self.hidden.shape[1]
        given = [spec.statistics[x] for x in ("forcing", "parameters") if x in spec.statistics]
        centres = [x for role in given for x in role.centre]
        scales = [x for role in given for x in role.deviation]
        # From (z, f, 1) on the unit scale to the arguments of the physics.
        arguments = torch.zeros(reads - 1 + len(self.guesses), reads, dtype=torch.float64)
        arguments[: reads - 1, :-1] = arguments.new_tensor([1] * size + scales).diag()
        constants = [guess / self.sizes[name] for name, guess in self.guesses.items()]
        arguments[size:, -1] = arguments.new_tensor(centres + constants)
        for weights in self.parameters():
            weights.zero_()
        self.hidden[: len(self._arguments)] = arguments[self._arguments]
        self.dynamics[:, reads:].diagonal().fill_(1 / self.rate)
        response = spec.statistics["response"]
        gains = 1 / arguments.new_tensor(response.deviation)
        self.readout[:, reads + size :].diagonal().copy_(gains)
        self.readout[:, reads - 1] = -gains * arguments.new_tensor(response.centre)

    @property
    def _arguments(self) -> list[int]:
        """Which of the physics' arguments each of the first rows of `hidden` gives."""
        return [index for formula in self.formulas for index in formula.reads]

    @property
    def rows(self) -> dict[str, list[int]]:
        """For each constant, the rows of `hidden` whose last weight it is."""
        numbered = enumerate(self.guesses, start=self.hidden.shape[1] - 1)
        arguments = list(enumerate(self._arguments))
        return {name: [row for row, x in arguments if x == index] for index, name in numbered}

    @property
    def scales(self) -> Tensor:
        """What the model's states are multiplied by to give those of the physics."""
        return 1 / (self.rate * self.dynamics.detach()[:, self.hidden.shape[1] :].diagonal())

    def constants(self) -> dict[str, Estimate]:
        weights, found = self.hidden[:, -1].tolist(), {}
        for (name, rows), deviation in zip(self.rows.items(), self.deviations, strict=True):
            value = self.sizes[name] * weights[rows[0]] if rows else self.guesses[name]
            found[name] = Estimate(value, float(deviation))
        return found


def _checked(
    defaults: dict[str, float],
    bounds: dict[str, tuple[float | None, float | None]],
    guesses: dict[str, float],
) -> tuple[dict[str, tuple[float, float]], dict[str, float]]:
    """Return every constant's bounds, and its guess within them."""
    if unknown := [name for name in (*bounds, *guesses) if name not in defaults]:
        raise InputError(
            f"The physics has no constant `{unknown[0]}`. It has: {', '.join(defaults) or 'none'}."
        )
    limits, first = {}, defaults | guesses
    for name, guess in first.items():
        low, high = bounds.get(name, (None, None))
        limits[name] = low, high = (
            -math.inf if low is None else low,
            math.inf if high is None else high,
        )
        first[name] = min(max(guess, low), high)
        if not (low <= high and math.isfinite(first[name])):
            raise InputError(
                f"`{name}` needs a finite guess and bounds that rise, got {guess} in {[low, high]}."
            )
    return limits, first

"""A Picard surrogate near an equilibrium: the linear system that an engineer would measure."""

import copy
import math
import warnings
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.signal
import torch
from jaxtyping import Complex
from numpy.typing import ArrayLike
from torch import Tensor

from lfno.dynamics.delays import Tap
from lfno.dynamics.picard import Picard
from lfno.dynamics.rest import rest_state
from lfno.errors import ExtrapolationWarning, InputError
from lfno.inference.layout import as_tensor

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_HIGHEST_PADE = 40  # Good for a phase lag of some ten turns.
_REAL = 1e-9  # A pole whose imaginary part is below this share of its size is real.
_SINGULAR = 1e-10  # A direction that A shrinks by this much is an integrator's.


class OperatingPoint:
    """The equilibrium under a constant input, and the linearisation there, on the unit scale.

    An input that is not given is at its centre: zero if the training range includes it, else its
    mean. Of several equilibria, this is the one that the model settles near from its own start. A
    given `state` takes the equilibrium's place.
    """

    @torch.no_grad()
    def __init__(
        self,
        surrogate: "Surrogate",
        forcing: ArrayLike | None = None,
        parameters: ArrayLike | None = None,
        state: ArrayLike | None = None,
    ) -> None:
        if not isinstance(operator := surrogate.operator, Picard):
            raise InputError(
                "Only a `picard` surrogate has a state to linearise. After `--operator auto`, that "
                "model is in the run's `picard` folder."
            )
        self.spec, self.size = surrogate.spec, len(operator.dynamics)
        self.model, self.taps = operator.state_space(on_cpu=True), operator.taps
        given = {"forcing": forcing, "parameters": parameters}
        levels = torch.cat([_level(surrogate, role, values) for role, values in given.items()])
        self.inputs = levels[[tap.input for tap in self.taps]]
        """The model reads each input at one delay or several, and this has a value for each."""
        if state is None:
            self.state = self._settled(operator, levels)
        else:
            self.state = _vector("state", state, self.size * len(operator.members))[: self.size]
        self._differentiate()
        if not all(x.isfinite().all() for x in (self.a, self.b, self.c, self.d)):
            raise InputError("The model is not finite at this point, so it has no linearisation.")

    def _settled(self, operator: Picard, levels: Tensor) -> Tensor:
        guess, step = operator.start.cpu().double().T[-1:], self.spec.spacing[0]
        at_rest = rest_state(self.model, guess, self.inputs[None], step, operator.duration)[0]
        if operator.integrators:
            return self._drifting(at_rest)
        held = levels[None, :, None].expand(-1, -1, self.spec.shape[0])
        initial = held.new_zeros(1, self.spec.channels("initial"))
        settled = operator.advance(held, self.spec.spacing, initial=initial)[1].state[0]
        for guess in settled[: self.size], at_rest, torch.zeros_like(at_rest):
            if (state := self.equilibrium(self.inputs, guess)) is not None:
                return state
        raise InputError(
            "The model has no equilibrium under this constant input, so it has no linearisation."
        )

    def _drifting(self, guess: Tensor) -> Tensor:
        """Integrators never come to rest, but the states that the rates depend on may."""
        read = self.model.jacobian(guess, self.inputs).any(0)
        state = self.equilibrium(self.inputs, guess, read) if 0 < read.sum() < self.size else None
        return guess if state is None else state

    def _differentiate(self) -> None:
        slopes, sizes = self.model.slopes(self.state, self.inputs), [self.size, len(self.taps), 1]
        self.a, self.b, _ = (self.model.dynamics @ slopes).split(sizes, dim=1)
        self.c, self.d, _ = (self.model.readout @ slopes).split(sizes, dim=1)

    @torch.no_grad()
    def moved(self, surrogate: "Surrogate") -> Self:
        """Return this point of a model whose weights differ very little."""
        point, operator = copy.copy(self), surrogate.operator
        point.model, point.taps = operator.state_space(on_cpu=True), operator.taps
        push = point.model.rate(self.state, self.inputs) - self.model.rate(self.state, self.inputs)
        point.state = self.state - torch.linalg.pinv(self.a, rtol=_SINGULAR) @ push
        point._differentiate()
        return point

    def equilibrium(
        self, inputs: Tensor, guess: Tensor, among: Tensor | slice = slice(None)
    ) -> Tensor | None:
        """Return the state at rest under a constant input, if there is one near the guess.

        States that are not `among` those to come to rest keep the guess's values.
        """
        step, state = self.spec.spacing[0], guess.clone()

        def change(values: np.ndarray) -> np.ndarray:
            state[among] = torch.tensor(values)
            return step * self.model.rate(state, inputs)[among].numpy()

        root = scipy.optimize.root(change, guess[among].numpy())
        return state if np.abs(change(root.x)).max() < 1e-9 else None

    def tapped(self) -> tuple[scipy.signal.StateSpace, list[Tap]]:
        """Return the linearisation from the forcing's taps to the response, in physical units."""
        statistics, count = self.spec.statistics, self.spec.channels("forcing")
        if not count:
            raise InputError("The surrogate takes no forcing, so it has no transfer function.")
        taps = [tap for tap in self.taps if tap.input < count]
        inputs = np.array([statistics["forcing"].deviation[tap.input] for tap in taps])
        outputs = np.array(statistics["response"].deviation)[:, None]
        b, d = (x.numpy()[:, : len(taps)] / inputs for x in (self.b, self.d))
        return scipy.signal.StateSpace(
            self.a.numpy(), b, outputs * self.c.numpy(), outputs * d
        ), taps

    def frequency_response(
        self, frequencies: np.ndarray
    ) -> Complex[np.ndarray, "frequency output input"]:
        """Return the response at some angular frequencies, with the delays exact."""
        system, taps = self.tapped()
        lags = np.exp(-1j * frequencies[:, None, None] * [tap.delay for tap in taps])
        return (transfer(system, frequencies) * lags) @ self._wiring(taps)

    def _wiring(self, taps: list[Tap]) -> np.ndarray:
        return np.eye(self.spec.channels("forcing"))[[tap.input for tap in taps]]

    def system(self) -> scipy.signal.StateSpace:
        """Return the linearisation from forcing to response. Delays become Padé approximants."""
        system, taps = self.tapped()
        if not any(tap.delay for tap in taps):
            return system
        parts = zip(*(_pade(tap.delay, self.spec.band) for tap in taps), strict=True)
        a, b, c, d = (scipy.linalg.block_diag(*matrices) for matrices in parts)
        wiring = self._wiring(taps)
        return system * scipy.signal.StateSpace(a, b @ wiring, c, d @ wiring)


def transfer(system: scipy.signal.StateSpace, frequencies: np.ndarray) -> np.ndarray:
    """Return the response at some angular frequencies, as (frequency, output, input)."""
    resolvent = 1j * frequencies[:, None, None] * np.eye(len(system.A)) - system.A
    return system.C @ np.linalg.solve(resolvent, system.B[None]) + system.D


def _level(surrogate: "Surrogate", role: str, values: ArrayLike | None) -> Tensor:
    """Return a constant forcing, or parameters, on the unit scale."""
    channels = surrogate.spec.channels(role)
    if values is None:
        return torch.zeros(channels, dtype=torch.float64)
    if not channels:
        raise InputError(f"This surrogate takes no {role}.")
    level, normaliser = _vector(role, values, channels)[None], surrogate.normalisers[role]
    if not normaliser.in_range(level):
        message = (
            f"`{role}` lies outside the range seen in training, so the model may be wrong there."
        )
        warnings.warn(message, ExtrapolationWarning, stacklevel=6)
    return normaliser.encode(level)[0]


def _vector(name: str, values: ArrayLike, size: int) -> Tensor:
    vector = as_tensor(name, values, []).double().flatten()
    if len(vector) != size:
        raise InputError(f"`{name}` must be {size} number(s), got {len(vector)}.")
    return vector


def _pade(delay: float, band: float) -> tuple[np.ndarray, ...]:
    """Return (A, B, C, D) of an all-pass filter that matches a delay over a band."""
    if not delay:
        return np.zeros((0, 0)), np.zeros((0, 1)), np.zeros((1, 0)), np.ones((1, 1))
    order = min(math.ceil(delay * band / 2) + 2, _HIGHEST_PADE)
    # The denominator is a Bessel polynomial, whose roots SciPy knows without expanding it.
    poles = 2 * scipy.signal.besselap(order, norm="delay")[1] / delay
    system = scipy.signal.StateSpace(*_pade(0, band))
    for pole in poles[poles.imag > -_REAL * np.abs(poles)]:
        rate, size = -pole.real, abs(pole)
        if pole.imag > _REAL * size:
            section = [[0, size], [-size, -2 * rate]], [[0], [1]], [[0, -4 * rate]], [[1]]
        else:
            section = [[-rate]], [[1]], [[2 * rate]], [[-1]]
        system = system * scipy.signal.StateSpace(*section)
    return system.A, system.B, system.C, system.D


def linearise(
    surrogate: "Surrogate",
    forcing: ArrayLike | None = None,
    *,
    parameters: ArrayLike | None = None,
    state: ArrayLike | None = None,
) -> scipy.signal.StateSpace:
    """Return a `picard` surrogate's linearisation, in physical units.

    Args:
        forcing: A constant for each channel, under which the equilibrium is found. By default
            zero, or the training mean if the training range leaves zero out.
        parameters: Likewise.
        state: A stream's state for one sample, to linearise there and not at an equilibrium.
    """
    return OperatingPoint(surrogate, forcing, parameters, state).system()


def growth_rate(surrogate: "Surrogate") -> float | None:
    """Return the largest real part of a pole at the equilibrium, if the surrogate has one."""
    try:
        poles = np.linalg.eigvals(OperatingPoint(surrogate).a.numpy())
    except InputError:
        return None
    return float(poles.real.max())

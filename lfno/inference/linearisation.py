"""A Picard surrogate near an equilibrium: the linear system that an engineer would measure."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.signal
import torch
from torch import Tensor
from torch.autograd.functional import jacobian

from lfno.dynamics.delays import Tap
from lfno.dynamics.picard import Picard
from lfno.dynamics.rest import rest_state
from lfno.errors import InputError
from lfno.inference.surrogate import Surrogate

_HIGHEST_PADE = 40  # Good for a phase lag of some ten turns.
_REAL = 1e-9  # A pole whose imaginary part is below this share of its size is real.


@dataclass
class Mode:
    """A real pole, or a pair of complex ones."""

    frequency: float
    """The natural frequency |λ|, in radians per unit of time."""
    damping: float
    """The damping ratio -Re λ / |λ|."""
    share: float
    """Its part of the impulse response's energy over the training window."""


class OperatingPoint:
    """The equilibrium under a constant input, and the linearisation there, on the unit scale.

    The input is each channel's centre: zero if the training range includes it, else its mean. Of
    several equilibria, this is the one that the model settles near from its own start.
    """

    def __init__(self, surrogate: Surrogate) -> None:
        if not isinstance(operator := surrogate.operator, Picard):
            raise InputError(
                "Only a `picard` surrogate has a state to linearise. After `--operator auto`, that "
                "model is in the run's `picard` folder."
            )
        self.spec, self.size = surrogate.spec, len(operator.dynamics)
        with torch.no_grad():
            self.model = operator.state_space(on_cpu=True)
            rest = torch.zeros(1, operator.in_channels, self.spec.shape[0], dtype=torch.float64)
            initial = rest.new_zeros(1, self.spec.channels("initial"))
            settled = operator.advance(rest, self.spec.spacing, initial=initial)[1].state[0]
            settled = settled[: self.size]  # Of an ensemble, the first member's.
        self.taps, self.inputs = operator.taps, rest.new_zeros(len(operator.taps))
        """The model reads each input at one delay or several, and `inputs` has a value for each."""
        found = (
            self.equilibrium(self.inputs, guess) for guess in (settled, torch.zeros_like(settled))
        )
        state = next((state for state in found if state is not None), None)
        if operator.integrators:  # They never come to rest, but the other states do.
            guess, step = operator.start.detach().cpu().double().T[-1:], self.spec.spacing[0]
            with torch.no_grad():
                state = rest_state(self.model, guess, self.inputs[None], step, operator.duration)[0]
        if state is None:
            raise InputError(
                "The model has no equilibrium under a constant input, so it has no linearisation."
            )
        self.state = state
        (self.a, self.b), (self.c, self.d) = (
            jacobian(f, (state, self.inputs)) for f in (self.model.rate, self.model.observe)
        )

    def equilibrium(self, inputs: Tensor, guess: Tensor) -> Tensor | None:
        """Return the state at rest under a constant input, if there is one near the guess."""
        step = self.spec.spacing[0]
        root = scipy.optimize.root(
            lambda z: step * self.model.rate(torch.tensor(z), inputs).numpy(), guess.numpy()
        )
        return torch.tensor(root.x) if np.abs(root.fun).max() < 1e-9 else None

    def modes(self) -> list[Mode]:
        """Return the modes, the most energetic first."""
        poles, vectors = np.linalg.eig(self.a.numpy())
        excited = (
            np.linalg.norm(np.linalg.pinv(vectors) @ self.b.numpy(), axis=1)
            if len(self.inputs)
            else 1
        )
        seen = np.linalg.norm(self.c.numpy() @ vectors, axis=0)
        lasting = 1 / np.maximum(2 * np.abs(poles.real), 1 / self.spec.extent[0])
        energy = (excited * seen) ** 2 * lasting * np.where(poles.imag, 2, 1) * (poles.imag >= 0)
        modes = zip(
            np.abs(poles), -np.cos(np.angle(poles)), energy / (energy.sum() or 1), strict=True
        )
        kept = [
            Mode(*map(float, mode))
            for mode, pole in zip(modes, poles, strict=True)
            if pole.imag >= 0
        ]
        return sorted(kept, key=lambda mode: -mode.share)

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

    def system(self) -> scipy.signal.StateSpace:
        """Return the linearisation from forcing to response. Delays become Padé approximants."""
        system, taps = self.tapped()
        if not any(tap.delay for tap in taps):
            return system
        parts = zip(*(_pade(tap.delay, self.spec.band) for tap in taps), strict=True)
        a, b, c, d = (scipy.linalg.block_diag(*matrices) for matrices in parts)
        wiring = np.eye(self.spec.channels("forcing"))[[tap.input for tap in taps]]
        return system * scipy.signal.StateSpace(a, b @ wiring, c, d @ wiring)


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


def linearise(surrogate: Surrogate) -> scipy.signal.StateSpace:
    """Return a `picard` surrogate's linearisation about its equilibrium, in physical units."""
    return OperatingPoint(surrogate).system()


def growth_rate(surrogate: Surrogate) -> float | None:
    """Return the largest real part of a pole at the equilibrium, if the surrogate has one."""
    try:
        poles = np.linalg.eigvals(OperatingPoint(surrogate).a.numpy())
    except InputError:
        return None
    return float(poles.real.max())

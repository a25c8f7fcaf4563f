"""Fields that obey known equations, from a spectral solver that shares nothing with lfno."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

Array = np.ndarray
SAMPLES = 30
LAWS: dict[str, Callable[[], "Law"]] = {}


@dataclass(frozen=True)
class Law:
    """Data, and its terms as options name them. `p` stands for any profile in space."""

    response: Array
    spacing: tuple[float, ...]
    terms: str
    """Empty if the library cannot write the equation."""
    inputs: dict[str, Array] = field(default_factory=dict)
    """Beside these, a fit is given each sample's first frame."""


def law(function: Callable[[], Law]) -> Callable[[], Law]:
    LAWS[function.__name__] = function
    return function


class Torus:
    """A periodic line or square. Fields on it are (sample, channel, *space)."""

    def __init__(self, length: float = 1.0, points: int = 128, axes: int = 1) -> None:
        self.rng, self.length, self.points = np.random.default_rng(0), length, points
        self.axes = tuple(range(-axes, 0))
        sides = [np.arange(points) / points] * axes
        self.x = np.meshgrid(*(length * side for side in sides), indexing="ij")
        cycles = [np.fft.fftfreq(points, length / points)] * axes
        self.ik = [2j * np.pi * k for k in np.meshgrid(*cycles, indexing="ij")]
        self.laplacian = sum(ik**2 for ik in self.ik).real

    def filtered(self, u: Array, gain: Array) -> Array:
        values = np.fft.ifftn(gain * np.fft.fftn(u, axes=self.axes), axes=self.axes)
        return values if np.iscomplexobj(u) else values.real

    def slope(self, u: Array, axis: int = 0) -> Array:
        return self.filtered(u, self.ik[axis])

    def random(self, channels: int = 1, waves: int = 4, samples: int = SAMPLES) -> Array:
        """Return smooth fields with no mean, which peak at 1."""
        cycles = np.sqrt(-self.laplacian) * self.length / (2 * np.pi)
        gain = ((cycles > 0) & (cycles < waves + 0.5)) / np.maximum(cycles, 1)
        u = self.filtered(self.rng.normal(size=(samples, channels, *cycles.shape)), gain)
        return u / abs(u).max(self.axes, keepdims=True)

    def solve(
        self,
        u: Array,
        linear: Array,
        rest: Callable[[Array], Array],
        step: float,
        substeps: int = 10,
        frames: int = 41,
    ) -> tuple[Array, tuple[float, ...]]:
        """Solve u_t = linear u + rest(u), where `linear` is a Fourier symbol, by Lawson's RK4.

        Return the frames at every other point, and their spacing.
        """
        h, kept = step / substeps, [u]
        half = np.exp(linear * h / 2)
        for _ in range(frames - 1):
            for _ in range(substeps):
                middle, k1 = self.filtered(u, half), self.filtered(rest(u), half)
                k2 = rest(middle + h / 2 * k1)
                k3 = rest(middle + h / 2 * k2)
                k4 = rest(self.filtered(middle + h * k3, half))
                u = self.filtered(middle + h / 6 * (k1 + 2 * k2 + 2 * k3), half) + h / 6 * k4
            kept.append(u)
        spacing = (step, *[2 * self.length / self.points] * len(self.axes))
        return self.coarse(np.stack(kept, axis=2)), spacing

    def coarse(self, u: Array) -> Array:
        return u[(..., *[slice(None, None, 2)] * len(self.axes))]


@law
def kdv() -> Law:
    ring = Torus(8 * np.pi, points=256)
    data = ring.solve(
        0.5 * ring.random(), -(ring.ik[0] ** 3), lambda u: -3 * ring.slope(u * u), 0.05, 25
    )
    return Law(*data, "u_xxx, u*u_x")


@law
def kuramoto_sivashinsky() -> Law:
    ring = Torus(22)
    linear = -ring.laplacian - ring.laplacian**2
    data = ring.solve(2 * ring.random(), linear, lambda u: -ring.slope(u * u) / 2, 0.25, 25)
    return Law(*data, "u_xx, u_xxxx, u*u_x")


def _diffusing(ring: Torus, u: Array, rate: Callable[[Array], Array]) -> tuple:
    """Solve u_t = (rate(u) u_x)_x, for rates up to 0.02."""

    def rest(u: Array) -> Array:
        return ring.slope((rate(u) - 0.01) * ring.slope(u))

    return ring.solve(u, 0.01 * ring.laplacian, rest, 0.02, 20)


@law
def diffusion_profile() -> Law:
    ring = Torus()
    rate = 0.011 + 0.009 * np.sin(2 * np.pi * ring.x[0])
    return Law(*_diffusing(ring, ring.random(), lambda _: rate), "div(p*grad(u))")


@law
def diffusion_as_input() -> Law:
    ring = Torus()
    rate = 0.011 + 0.009 * ring.random(waves=3)
    data = _diffusing(ring, ring.random(), lambda _: rate)
    return Law(*data, "div(f*grad(u))", {"parameters": ring.coarse(rate)})


@law
def porous_medium() -> Law:
    ring = Torus()
    data = _diffusing(ring, 0.55 + 0.45 * ring.random(), lambda u: 0.02 * u)
    return Law(*data, "div(u*grad(u))")


@law
def viscosity_as_input() -> Law:
    ring = Torus()
    viscosity = ring.rng.uniform(0.01, 0.08, (SAMPLES, 1))
    linear = viscosity[..., None] * ring.laplacian
    data = ring.solve(0.8 * ring.random(), linear, lambda u: -ring.slope(u * u) / 2, 0.01)
    return Law(*data, "f*u_xx, u*u_x", {"parameters": viscosity})


@law
def heated_rod() -> Law:
    """Waves exp(iωt) cosh(q (1 - x)) solve u_t = 0.1 u_xx, and are insulated at x = 1."""
    x, t = np.linspace(0, 1, 33), 0.04 * np.arange(101)[:, None]
    omega, phase = np.random.default_rng(0).uniform(0.5, 8, (2, SAMPLES, 4, 1, 1))
    q = np.sqrt(1j * omega / 0.1)
    waves = np.exp(1j * (omega * t + phase)) * np.cosh(q * (1 - x)) / np.cosh(q)
    u = waves.real.sum(1, keepdims=True)
    return Law(u, (0.04, 1 / 32), "u_xx", {"forcing": u[..., 0]})


@law
def navier_stokes() -> Law:
    square = Torus(points=64, axes=2)
    inverse = -1 / np.where(square.laplacian < 0, square.laplacian, np.inf)
    source = 0.1 * np.sqrt(2) * np.sin(2 * np.pi * sum(square.x) + np.pi / 4)

    def rest(w: Array) -> Array:
        along_x, along_y = (square.filtered(w, ik * inverse) for ik in square.ik)
        return source - along_y * square.slope(w, 0) + along_x * square.slope(w, 1)

    start = 0.6 * square.random(samples=10)
    data = square.solve(start, 1e-3 * square.laplacian, rest, 1.0, frames=21)
    return Law(*data, "laplacian(u), velocity(u)*grad(u), p")


@law
def plume() -> Law:
    """Advection, diffusion and decay, with a local source."""
    ring = Torus()
    source = np.exp(-(((ring.x[0] - 0.3) / 0.08) ** 2))
    linear = 0.01 * ring.laplacian - 0.5 * ring.ik[0] - 0.3
    data = ring.solve(0.5 + 0.4 * ring.random(), linear, lambda u: source + 0 * u, 0.05)
    return Law(*data, "u_xx, u_x, u, p")


@law
def graded_bar() -> Law:
    """An insulated bar with a heater, whose conductivity grows along it. The ring mirrors it."""
    ring = Torus(2)
    rate = 0.011 - 0.008 * np.cos(np.pi * ring.x[0])
    heater = np.exp(-(((abs(ring.x[0] - 1) - 0.6) / 0.1) ** 2))
    start = ring.random(waves=5)
    start += np.roll(start[..., ::-1], 1, axis=-1)

    def rest(u: Array) -> Array:
        return heater + ring.slope((rate - 0.01) * ring.slope(u))

    u, spacing = ring.solve(start, 0.01 * ring.laplacian, rest, 0.05)
    return Law(u[..., :33], spacing, "div(p*grad(u)), p")


@law
def cahn_hilliard() -> Law:
    ring = Torus(32)
    linear = -ring.laplacian - ring.laplacian**2
    start = 0.6 * ring.random(waves=5)
    data = ring.solve(start, linear, lambda u: ring.filtered(u**3, ring.laplacian), 0.25, 25)
    return Law(*data, "u_xx, u_xxxx, div(u*u*grad(u))")


@law
def swift_hohenberg() -> Law:
    ring = Torus(32)
    linear = 0.3 - (1 + ring.laplacian) ** 2
    data = ring.solve(0.5 * ring.random(waves=7), linear, lambda u: u * u / 2 - u**3, 0.25)
    return Law(*data, "u, u_xx, u_xxxx, u*u, u*u*u")


@law
def fitzhugh_nagumo() -> Law:
    ring = Torus()

    def rest(state: Array) -> Array:
        u, v = state[:, 0], state[:, 1]
        return np.stack([u - u**3 / 3 - v + 0.5, 0.08 * (u + 0.7 - 0.8 * v)], axis=1)

    linear = np.array([[2e-3], [0]]) * ring.laplacian
    data = ring.solve(ring.random(2) * [[2], [0.5]], linear, rest, 0.25)
    return Law(*data, "u: u_xx, u: u, u: u*u*u, u: v, u: 1, v: u, v: v, v: 1")


@law
def damped_wave() -> Law:
    """A string's position and velocity, as two fields."""
    ring = Torus()

    def rest(state: Array) -> Array:
        u, v = state[:, 0], state[:, 1]
        return np.stack([v, 0.25 * ring.filtered(u, ring.laplacian) - 0.4 * v], axis=1)

    data = ring.solve(ring.random(2) * [[1], [3]], 0 * ring.laplacian, rest, 0.04)
    return Law(*data, "u: v, v: u_xx, v: v")


@law
def ginzburg_landau() -> Law:
    ring = Torus(32)
    start, linear = ring.random() + 1j * ring.random(), 1 + (1 + 2j) * ring.laplacian
    data = ring.solve(0.7 * start, linear, lambda z: -(1 - 1j) * abs(z) ** 2 * z, 0.1)
    return Law(*data, "u, u_xx, i*u_xx, abs(u)^2*u, i*abs(u)^2*u")


@law
def shallow_water() -> Law:
    ring = Torus(10)

    def rest(state: Array) -> Array:
        h, v = state[:, 0], state[:, 1]
        return -ring.slope(np.stack([h * v, v * v / 2 + h], axis=1))

    linear = np.array([[0], [0.1]]) * ring.laplacian
    data = ring.solve(0.2 * ring.random(2, waves=3) + [[1], [0]], linear, rest, 0.1)
    return Law(*data, "u: u*v_x, u: v*u_x, v: v*v_x, v: u_x, v: v_xx")


@law
def chemotaxis() -> Law:
    """Keller and Segel's cells, and the signal that they make and follow."""
    ring = Torus(10)

    def rest(state: Array) -> Array:
        u, v = state[:, 0], state[:, 1]
        return np.stack([-1.5 * ring.slope(u * ring.slope(v)), u - v], axis=1)

    linear = np.array([[0.5], [1]]) * ring.laplacian
    data = ring.solve(1 + 0.5 * ring.random(2), linear, rest, 0.05)
    return Law(*data, "u: u_xx, u: div(u*grad(v)), v: v_xx, v: u, v: v")


@law
def gray_scott_2d() -> Law:
    square = Torus(points=64, axes=2)

    def rest(state: Array) -> Array:
        u, v = state[:, 0], state[:, 1]
        return np.stack([0.04 * (1 - u) - u * v * v, u * v * v - 0.1 * v], axis=1)

    linear = np.array([2e-4, 1e-4])[:, None, None] * square.laplacian
    start = square.random(2, samples=10) * [[[0.3]], [[0.2]]] + [[[0.6]], [[0.25]]]
    data = square.solve(start, linear, rest, 2.0, 4, frames=21)
    terms = "u: laplacian(u), u: 1, u: u, u: u*v*v, v: laplacian(v), v: v, v: u*v*v"
    return Law(*data, terms)


@law
def klein_gordon() -> Law:
    """A stiffening string, released from rest. Only its position is seen."""
    ring = Torus(20)

    def rest(state: Array) -> Array:
        u, v = state[:, 0], state[:, 1]
        return np.stack([v, ring.filtered(u, ring.laplacian) - u - u**3], axis=1)

    start = ring.random(2) * [[1], [0]]
    states, spacing = ring.solve(start, 0 * ring.laplacian, rest, 0.1, frames=101)
    return Law(states[:, :1], spacing, "u_xx, u, u*u*u")


@law
def sine_gordon() -> Law:
    """A chain of pendulums, released from rest. Only their angles are seen."""
    ring = Torus(20)

    def rest(state: Array) -> Array:
        u, v = state[:, 0], state[:, 1]
        return np.stack([v, ring.filtered(u, ring.laplacian) - np.sin(u)], axis=1)

    states, spacing = ring.solve(ring.random(2) * [[2.5], [0]], 0 * ring.laplacian, rest, 0.15)
    return Law(states[:, :1], spacing, "")


@law
def thin_film() -> Law:
    ring = Torus(8 * np.pi, points=64)

    def rest(u: Array) -> Array:
        return -ring.slope((u**3 - 1) * ring.filtered(u, ring.ik[0] ** 3))

    data = ring.solve(1 + 0.25 * ring.random(), -(ring.laplacian**2), rest, 0.25, 50)
    return Law(*data, "div(u*u*u*grad(u_xx))")


@law
def saturating_uptake() -> Law:
    """Diffusion with Michaelis and Menten's kinetics."""
    ring = Torus()
    data = ring.solve(
        1 + 0.9 * ring.random(), 2e-3 * ring.laplacian, lambda u: -u / (0.3 + u), 0.04
    )
    return Law(*data, "")

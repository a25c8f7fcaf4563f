"""A user's own equation, written as a plain function."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from datamodules.equations.ode import ODE
from datamodules.equations.parabolic import random_states
from datamodules.equations.pde import PDE, Linear, Start
from datamodules.fields import Coordinates
from datamodules.forcing import Forcing, Multisine
from datamodules.interval import Boundary, along_space
from lfno.errors import InputError, LfnoError

_MOST_VARIABLES, _PROBES = 32, 5
_FOR_EACH_VARIABLE = "u", "u_x", "u_y", "u_xx", "u_yy", "laplacian", "u_xxx", "u_xxxx"
_ARGUMENTS = "t", "x", "y", *_FOR_EACH_VARIABLE, "f"


class _Function:
    """What the two kinds share."""

    function: Callable[..., Any]
    names: str | list[str] | None

    def _named(self, count: int, stem: str) -> tuple[str, ...]:
        names = self.names.split(",") if isinstance(self.names, str) else self.names
        return tuple(names or ([stem] if count == 1 else [f"{stem}{k}" for k in range(count)]))

    def _refusal(self, error: Exception | str) -> InputError:
        cause = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        name = getattr(self.function, "__name__", "The function")
        return InputError(f"`{name}` cannot serve as an equation. {cause}")


@dataclass(frozen=True)
class ODEFunction(_Function, ODE):
    """dy/dt = function(t, y, f), or function(t, y) with no forcing, as `solve_ivp` would call it.

    `f` may be used as a number, as an array of the inputs, or as a function of time. All samples
    are passed at once, along a last axis, if that gives the same rates as one at a time.

    Args:
        function: The right-hand side.
        names: The variables' names. By default y0, y1 and so on.
        initial: The state at time 0. By default zero.
        spread: Each sample starts up to this far from `initial`, and its start becomes an input.
            By default 0, or 1 with no forcing.
        inputs: The number of forcing signals.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    names: str | list[str] | None = None
    initial: list[float] | None = None
    spread: float | None = None
    inputs: int = 1  # type: ignore[misc]

    def __post_init__(self) -> None:
        assert self._form

    @property
    def variables(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._named(self._form[0], "y")

    def default_forcing(self) -> Forcing | None:
        return Multisine() if self._forced else None

    def starts(self, rng: np.random.Generator, samples: int) -> np.ndarray:
        start = np.array(self.initial or [0] * len(self.variables), float)[:, None]
        spread = float(not self._forced) if self.spread is None else self.spread
        return start + spread * rng.uniform(-1, 1, (len(start), samples)) if spread else start

    def rate(self, t: float, state: np.ndarray, forcing: np.ndarray) -> Sequence[np.ndarray]:
        _, style, batched = self._form
        try:
            return (self._together if batched else self._one_by_one)(style, t, state, forcing)
        except (ArithmeticError, ValueError):  # As `math` raises where NumPy gives NaN.
            return np.full(state.shape, np.nan)  # type: ignore[return-value]

    @cached_property
    def _forced(self) -> bool:
        parameters = inspect.signature(self.function).parameters.values()
        return sum(x.default is x.empty for x in parameters) > 2

    @cached_property
    def _form(self) -> tuple[int, str, bool]:
        """Return the number of variables, how `f` is passed, and whether batches work."""
        given = len(self.initial or self._named(0, ""))
        failure: Exception | str = ""
        counts = [given] if given else range(1, _MOST_VARIABLES + 1)
        styles = ["number", "array", "function"] if self.inputs == 1 else ["array", "function"]
        for count in counts:
            for style in styles:
                arguments = self._arguments(count)
                try:
                    truth = self._one_by_one(style, *arguments)
                except Exception as error:
                    # A wrong guess at the size or the style is not the function's own fault.
                    guess = isinstance(error, TypeError | IndexError | ValueError)
                    failure = failure if guess and failure else error
                    continue
                if len(truth) != count or len(self._named(count, "y")) != count:
                    failure = f"It returns {len(truth)} rates for {count} variables."
                    continue
                try:
                    together = self._together(style, *arguments)
                    return count, style, np.allclose(together, truth, 1e-12, 0, equal_nan=True)
                except Exception:
                    return count, style, False
        raise self._refusal(failure)

    def _arguments(self, count: int) -> tuple[float, np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        near = np.array(self.initial or [0.5] * count)[:, None]
        return (
            0.37,
            near + rng.uniform(-0.4, 0.4, (count, _PROBES)),
            rng.uniform(0, 1, (self.inputs, _PROBES)),
        )

    def _call(self, style: str, t: float, state: np.ndarray, forcing: np.ndarray) -> Any:
        value = forcing[0] if style != "array" and len(forcing) == 1 else forcing

        def at(time: float) -> Any:
            if time != t:
                raise LfnoError("`f` is known only at the time `t`, so it cannot be delayed.")
            return value

        given = [at if style == "function" else value] if self._forced else []
        rates = self.function(t, state, *given)
        return rates if isinstance(rates, list | tuple) or np.ndim(rates) == state.ndim else [rates]

    def _one_by_one(self, style: str, t: float, state: np.ndarray, forcing: np.ndarray) -> Any:
        pairs = zip(state.T, forcing.T, strict=True)
        return np.array([self._call(style, t, y.copy(), f) for y, f in pairs], float).T

    def _together(self, style: str, t: float, state: np.ndarray, forcing: np.ndarray) -> Any:
        return np.broadcast_arrays(*self._call(style, t, state.copy(), forcing), state[0])[:-1]


@dataclass(frozen=True)
class PDEFunction(_Function, PDE):
    """∂u/∂t = function(...), which names those it needs of the arguments below.

    They are t, x, y, u, u_x, u_y, u_xx, u_yy, laplacian, u_xxx, u_xxxx, and the forcing f. With
    several variables, u and its derivatives have one entry each, and it returns as many.

    Args:
        function: The right-hand side.
        names: The variables' names. By default there is one, u.
        boundary: `dirichlet`, `neumann` or `periodic`. Dirichlet ends keep their `initial` value.
        dimensions: 1 or 2.
        initial: Each variable's even value at time 0. By default zero.
        spread: Each sample adds a random smooth field up to this size, and its start becomes an
            input. By default 0, or 1 with no forcing.
        stiff: Whether to solve implicitly, as diffusion needs and waves do not.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    names: str | list[str] | None = None
    boundary: Boundary = "dirichlet"  # type: ignore[misc]
    dimensions: Literal[1, 2] = 1
    initial: list[float] | None = None
    spread: float | None = None
    stiff: bool = True  # type: ignore[misc]
    length: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        known = [name for name in _ARGUMENTS if self.dimensions == 2 or "y" not in name]
        if unknown := [name for name in self._wanted if name not in known]:
            raise self._refusal(f"It takes {unknown[0]!r}; choose from {', '.join(known)}.")
        try:
            with np.errstate(all="ignore"):
                self._call(self._arguments())
        except Exception as error:
            raise self._refusal(error) from error

    @property
    def variables(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._named(len(self.initial or [0]), "u")

    @property
    def space_shape(self) -> tuple[int, ...]:
        return (self.points,) * self.dimensions

    def default_forcing(self) -> Forcing | None:
        return Multisine() if "f" in self._wanted else None

    def start(self, rng: np.random.Generator, samples: int) -> Start:
        even = self.uniform(self.initial or [0.0] * len(self.variables))
        spread = float("f" not in self._wanted) if self.spread is None else self.spread
        field = random_states(rng, samples, self, 5) if spread else None
        return (lambda x: even(x) + spread * field(x)) if field else even

    def linear(self, laplacian: np.ndarray) -> Linear:
        """Return the stiff terms near the start. They only guide Newton's method."""
        near, count = self._arguments(), len(self.variables)
        symbols = {"laplacian": laplacian, "u_xxxx": laplacian**2}
        symbols |= dict.fromkeys(("u_xx", "u_yy"), laplacian / self.dimensions)
        terms = {(i, j): 0 * laplacian for i in range(count) for j in range(count)}
        for name in symbols.keys() & self._wanted:
            for j, nudge in enumerate(np.eye(count)[..., None]):
                change = self._call(near | {name: near[name] + nudge}) - self._call(near)
                for i, slope in enumerate(change.mean(1)):
                    terms[i, j] += slope * symbols[name]
        return terms

    def source(
        self, t: float, x: Coordinates, state: np.ndarray, forcing: np.ndarray
    ) -> Sequence[np.ndarray]:
        raise NotImplementedError("`rates` has all the terms.")

    def rates(
        self, t: float, x: Coordinates, held: np.ndarray, modes: np.ndarray, forcing: np.ndarray
    ) -> np.ndarray:
        side, axes = self.side, self.dimensions
        plain, second = side.from_modes, side.from_modes * side.eigenvalues
        along_x = {"u_x": side.slope, "u_xx": second, "u_xxxx": second * side.eigenvalues}
        along_x["u_xxx"] = side.slope * side.eigenvalues
        matrices = {name: [matrix, plain] for name, matrix in along_x.items()}
        matrices |= {"u": [plain, plain], "u_y": [plain, side.slope], "u_yy": [plain, second]}
        values: dict[str, Any] = {
            name: along_space(matrices[name][:axes], modes)
            for name in matrices.keys() & {"u", *self._wanted}
        }
        if "laplacian" in self._wanted:
            values["laplacian"] = along_space([plain] * axes, self.laplacian * modes)
        values |= {
            "t": t,
            "f": forcing,
            "u": held + values["u"],
            **dict(zip("xy", x, strict=False)),
        }
        return along_space([side.to_modes] * axes, self._call(values))

    @cached_property
    def _wanted(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.items()
        return [name for name, x in parameters if x.default is x.empty or name in _ARGUMENTS]

    def _call(self, values: dict[str, Any]) -> np.ndarray:
        single = len(self.variables) == 1
        given = {name: values[name] for name in self._wanted}
        if single:
            given |= {name: given[name][0] for name in given.keys() & _FOR_EACH_VARIABLE}
        rates = self.function(**given)
        rates = rates if isinstance(rates, list | tuple) or not single else [rates]
        if len(rates) != len(self.variables):
            raise ValueError(f"it returns {len(rates)} rates for {len(self.variables)} variables")
        return np.array(np.broadcast_arrays(*rates, values["u"][0])[:-1])

    def _arguments(self) -> dict[str, Any]:
        rng, shape = np.random.default_rng(0), (len(self.variables), _PROBES)
        values = {
            name: rng.uniform(0, 1, shape if name in _FOR_EACH_VARIABLE else _PROBES)
            for name in _ARGUMENTS
        }
        return values | {"t": 0.37, "u": values["u"] + np.array(self.initial or [0])[:, None]}

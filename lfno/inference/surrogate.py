"""An operator together with the units and the grid that it was trained on."""

import math
import warnings
from functools import partial
from typing import Any, Literal, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lfno.core.grid import Spacing, check_spacing
from lfno.data import INPUTS, MAX_VALUES, DataSpec, Trajectories, check_finite
from lfno.errors import DivergenceError, ExtrapolationWarning, InputError, LeftBallError
from lfno.inference.blueprint import Blueprint
from lfno.inference.long_records import in_windows
from lfno.inference.normaliser import Normaliser
from lfno.inference.stream import Stream

_BLOCK = 2**18  # Grid points that `predict` hands an operator at a time, unless it asks for more.


class Surrogate(nn.Module):
    """A learned system in physical units. Call it on tensors, or use `predict` on arrays.

    A forcing is (batch, channel, time, *space), an initial state is (batch, channel, *space),
    and constant parameters are (batch, channel).
    """

    def __init__(self, blueprint: Blueprint, spec: DataSpec) -> None:
        super().__init__()
        self.blueprint, self.spec = blueprint, spec
        self.takes_initial, self.takes_measured = map(blueprint.takes, ("initial", "measured"))
        self.metrics: dict[str, Any] = {}
        """The run's results, if `lfno.fit` returned this."""
        self.operator = blueprint.build(spec)
        self.normalisers = {role: Normaliser(values) for role, values in spec.statistics.items()}

    def forward(
        self,
        forcing: Tensor | None = None,
        *,
        initial: Tensor | None = None,
        parameters: Tensor | None = None,
        measured: Tensor | None = None,
        steps: int | None = None,
        spacing: Spacing | None = None,
        **options: Any,
    ) -> Tensor:
        """Return the response, differentiable in the inputs. `options` go to the operator."""
        given = _present(forcing, initial, parameters)
        grid, spacing = self.grid_for(given, steps, spacing)
        signal, apart = self.encode(given, grid)
        if measured is not None and self.takes_measured:
            apart["measured"] = self.normalisers["response"].encode(measured)
        respond = partial(self.operator, spacing=spacing, **apart, **options)
        windows = None if apart else self._windows(grid[0], spacing[0])
        return self.decode(
            in_windows(respond, signal, *windows) if windows else respond(signal), given
        )

    def _windows(self, steps: int, step: float) -> tuple[int, int] | None:
        """Return the window and its warm-up, in steps, if a record has to be cut."""
        spec, operator = self.spec, self.operator
        if hasattr(operator, "memory"):
            warm_up = math.ceil(operator.memory() / step) if steps > _BLOCK else steps  # type: ignore[operator]
            return (window, warm_up) if (window := max(_BLOCK // 2, 3 * warm_up)) < steps else None
        if spec.warm_up is None or getattr(operator, "any_duration", False):
            return None
        window = math.ceil(spec.extent[0] / step - 1e-6)
        warm_up = min(math.ceil(spec.warm_up * spec.spacing[0] / step), window // 2)
        return (window, warm_up) if window != steps else None

    def respond(
        self, batch: Trajectories, spacing: Spacing | None = None, **options: Any
    ) -> Tensor:
        """Return the response to a batch's inputs."""
        options |= {"measured": batch.response[:, :, : batch.known]} if batch.known else {}
        return self(
            **batch.tensors(INPUTS), steps=batch.response.shape[2], spacing=spacing, **options
        )

    def encode(
        self, given: dict[str, Tensor], grid: tuple[int, ...]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the operator's input channels on `grid`, and the keywords it takes apart."""
        dtype = next(self.operator.parameters()).dtype
        encoded = {
            role: self.normalisers[role].encode(values).to(dtype) for role, values in given.items()
        }
        first = next(iter(encoded.values()))
        if self.spec.history and "initial" in encoded:
            encoded["initial"] = encoded["initial"].flatten(1, 2)
        apart = (
            {"initial": encoded.pop("initial")}
            if self.takes_initial and "initial" in encoded
            else {}
        )
        channels = [_spread(role, values, grid) for role, values in encoded.items()]
        return torch.cat(channels, 1) if channels else first.new_zeros(len(first), 0, *grid), apart

    def decode(self, response: Tensor, given: dict[str, Tensor]) -> Tensor:
        """Return the operator's output in physical units, and in the precision of the inputs."""
        dtype = torch.promote_types(next(iter(given.values())).dtype, torch.float32)
        return self.normalisers["response"].decode(response, dtype)

    @overload
    def predict(
        self,
        forcing: ArrayLike | None = None,
        *,
        return_in_range: Literal[False] = False,
        **inputs: Any,
    ) -> np.ndarray: ...

    @overload
    def predict(
        self, forcing: ArrayLike | None = None, *, return_in_range: Literal[True], **inputs: Any
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def predict(
        self,
        forcing: ArrayLike | None = None,
        *,
        initial: ArrayLike | None = None,
        parameters: ArrayLike | None = None,
        measured: ArrayLike | None = None,
        steps: int | None = None,
        spacing: Spacing | None = None,
        return_in_range: bool = False,
        **options: Any,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the response as an array.

        `spacing` defaults to the training grid's, and `steps`, where there is no forcing, to its
        length. From the first few `measured` responses, `picard` estimates its initial state.
        Samples that leave the range seen in training raise an `ExtrapolationWarning`, or
        with `return_in_range` are marked false in a second array.
        """
        given = self.as_tensors(forcing, initial, parameters)
        grid, spacing = self.grid_for(given, steps, spacing)
        points = getattr(self.operator, "points_at_a_time", _BLOCK)
        count, batch = max(1, points // math.prod(grid)), len(next(iter(given.values())))
        if (size := batch * self.spec.channels("response") * math.prod(grid)) > MAX_VALUES:
            raise InputError(f"This response has {size:,} values, and the limit is {MAX_VALUES:,}.")
        inputs = given | (
            {} if measured is None else {"measured": self._checked(measured, batch, grid)}
        )
        with torch.inference_mode():
            blocks = zip(*(values.split(count) for values in inputs.values()), strict=True)
            responses = [
                self(
                    **dict(zip(inputs, block, strict=True)), steps=steps, spacing=spacing, **options
                )
                for block in blocks
            ]
            response = torch.cat(responses) if len(responses) > 1 else responses[0]
            in_range = self.vet(given, response, spacing, warn=not return_in_range)
        return (response.cpu().numpy(), in_range) if return_in_range else response.cpu().numpy()

    def stream(
        self,
        *,
        initial: ArrayLike | None = None,
        parameters: ArrayLike | None = None,
        spacing: Spacing | None = None,
    ) -> Stream:
        """Start a record that will be predicted piece by piece. Only `picard` can."""
        return Stream(self, initial, parameters, spacing)

    def as_tensors(self, *inputs: ArrayLike | None) -> dict[str, Tensor]:
        """Turn the forcing, initial state and parameters into finite tensors on this device."""
        return {role: self._as_tensor(role, values) for role, values in _present(*inputs).items()}

    def _as_tensor(self, name: str, values: Any) -> Tensor:
        array = values.numpy(force=True) if isinstance(values, Tensor) else np.asanyarray(values)
        if array.dtype.kind not in "biuf":
            raise InputError(f"`{name}` must hold real numbers, got {array.dtype}.")
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        filled = np.ma.filled(array.astype(dtype, copy=False), np.nan)
        tensor = torch.from_numpy(np.require(filled, dtype, ["C", "W", "E"]))
        check_finite(name, torch.where(tensor.isnan(), 0, tensor) if name == "measured" else tensor)
        return tensor.to(next(self.operator.parameters()).device)

    def _checked(self, measured: ArrayLike, batch: int, grid: tuple[int, ...]) -> Tensor:
        values, channels = self._as_tensor("measured", measured), self.spec.channels("response")
        if not self.takes_measured:
            raise InputError(
                f"{self.blueprint.kind.__name__} has no state to estimate from `measured`."
            )
        if (
            values.ndim != 3
            or values.shape[:2] != (batch, channels)
            or not 0 < values.shape[2] <= grid[0]
        ):
            raise InputError(
                f"`measured` must be shaped ({batch}, {channels}, up to {grid[0]}), got "
                f"{tuple(values.shape)}."
            )
        return values

    def in_range(self, tensors: dict[str, Tensor]) -> np.ndarray:
        """Return which samples stay, in every role given, within the range seen in training."""
        checks = [self.normalisers[role].in_range(values) for role, values in tensors.items()]
        return torch.stack(checks).all(0).cpu().numpy()

    def vet(
        self, given: dict[str, Tensor], response: Tensor, spacing: Spacing, *, warn: bool
    ) -> np.ndarray:
        """Refuse a response that is not finite, and return which samples stayed in range."""
        in_range = self.in_range(given | {"response": response})
        if in_range.all():
            return in_range
        if not (finite := response.isfinite()).all():
            sample, _, step, *_ = (~finite).nonzero()[0].tolist()
            if hasattr(self.operator, "stop"):
                one = {role: values[sample : sample + 1] for role, values in given.items()}
                raise self._left_ball(sample, one, response[sample], step, spacing)
            raise DivergenceError(
                f"The prediction for sample {sample} blew up at step {step}: "
                "its input drives the model far outside the range seen in training."
            )
        if warn:
            warnings.warn(describe_out_of_range(in_range), ExtrapolationWarning, stacklevel=3)
        return in_range

    def _left_ball(
        self, sample: int, given: dict[str, Tensor], response: Tensor, step: int, spacing: Spacing
    ) -> LeftBallError:
        signal, apart = self.encode(given, response.shape[1:])
        time, blow_up = self.operator.stop(signal, spacing, **apart) or (step * spacing[0], None)  # type: ignore[operator]
        radius = getattr(self.operator, "bound", 0) * self.spec.statistics["response"].deviation[0]
        if not radius:
            message = f"Sample {sample} blows up at time {blow_up or time:.4g}."
        else:
            verb = (
                f"leaves the ball |u| <= {radius:.4g} at time {time:.4g}"
                if time
                else f"starts outside the ball |u| <= {radius:.4g}"
            )
            ending = f", and is growing towards a blow-up at time {blow_up:.4g}" if blow_up else ""
            message = f"Sample {sample} {verb}{ending}. The operator was built for that ball only."
        return LeftBallError(message, time, blow_up, response[:, :step].cpu().numpy())

    def grid_for(
        self, given: dict[str, Tensor], steps: int | None, spacing: Spacing | None
    ) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """Return the grid that the inputs ask for, or say why the operator cannot serve it."""
        spec = self.spec
        self._check_layout(given)
        spacing = spec.spacing if spacing is None else check_spacing(spacing, len(spec.shape))
        length = given["forcing"].shape[2] if "forcing" in given else steps
        grid = (spec.shape[0] if length is None else length, *self._space_of(given))
        if grid[0] < 1 or steps not in (None, grid[0]):
            raise InputError(f"`steps` is {steps}; it must be positive and match any forcing.")
        first_fixed = int(getattr(self.operator, "any_duration", False) or spec.warm_up is not None)
        for axis in range(first_fixed, len(grid)):
            asked, trained = grid[axis] * spacing[axis], spec.extent[axis]
            if abs(asked - trained) > 1.001 * max(spacing[axis], spec.spacing[axis]):
                what, hint = (
                    (f"space axis {axis}", "")
                    if axis
                    else ("time", " `lno` and `picard` serve any duration.")
                )
                raise InputError(
                    f"{self.blueprint.kind.__name__} is tied to its training window, which spans "
                    f"{trained:g} in "
                    f"{what}, but {grid[axis]} points {spacing[axis]:g} apart span {asked:g}. "
                    f"If they sample the same window differently, give their `spacing`.{hint}"
                )
        return grid, spacing

    def _space_of(self, given: dict[str, Tensor]) -> tuple[int, ...]:
        """Return the grid in space that the inputs share, or the training grid if none has one."""
        count = len(self.spec.shape) - 1
        spaces = {
            role: tuple(values.shape[-count:])
            for role, values in given.items()
            if "space" in self.spec.axes(role)
        }
        if len(set(spaces.values())) > 1:
            roles = " and ".join(f"`{role}`" for role in spaces)
            raise InputError(f"{roles} differ in space: {' and '.join(map(str, spaces.values()))}.")
        return next(iter(spaces.values()), tuple(self.spec.shape[1:]))

    def _check_layout(self, given: dict[str, Tensor]) -> None:
        needed = [role for role in INPUTS if self.spec.channels(role)]
        if list(given) != needed:
            raise InputError(
                f"This surrogate takes {' and '.join(needed)}, but got "
                f"{' and '.join(given) or 'nothing'}."
            )
        for role, values in given.items():
            axes, channels = self.spec.axes(role), self.spec.channels(role)
            if values.ndim != 2 + len(axes) or values.shape[1] != channels or not values.numel():
                layout = ", ".join(["batch", f"channel={channels}", *axes])
                raise InputError(f"`{role}` must be shaped ({layout}), got {tuple(values.shape)}.")
            if "history" in axes and values.shape[2] != self.spec.history:
                raise InputError(
                    f"`initial` must hold a history of {self.spec.history} frames along its third "
                    f"axis, got {values.shape[2]}."
                )
        if len(sizes := {len(values) for values in given.values()}) > 1:
            raise InputError(
                f"{' and '.join(given)} differ in their number of samples: {sorted(sizes)}."
            )


def describe_out_of_range(in_range: np.ndarray) -> str:
    """Name the samples that left the range seen in training."""
    outside = np.flatnonzero(~in_range)
    listed = ", ".join(map(str, outside[:20])) + (", ..." if len(outside) > 20 else "")
    return (
        f"{len(outside)} of {len(in_range)} samples leave the range seen in training, "
        f"so their predictions may be wrong: {listed}."
    )


def _present(*inputs: Any) -> dict[str, Any]:
    return {role: values for role, values in zip(INPUTS, inputs, strict=True) if values is not None}


def _spread(role: str, values: Tensor, grid: tuple[int, ...]) -> Tensor:
    """Repeat an input along whichever of time and space it lacks."""
    if role != "forcing":
        values = values.unsqueeze(2)
    while values.ndim < 2 + len(grid):
        values = values.unsqueeze(-1)
    return values.expand(-1, -1, *grid)

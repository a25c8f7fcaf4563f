"""An operator together with the units and the grid that it was trained on."""

import inspect
import math
import warnings
from functools import partial
from typing import Any, Literal, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lfno.core.grid import Spacing, check_spacing
from lfno.data import INPUTS, MAX_VALUES, DataSpec, Trajectories
from lfno.errors import ExtrapolationWarning, FailedModelWarning, InputError
from lfno.estimates import Estimate
from lfno.excitation import too_fast
from lfno.inference import intervals, layout
from lfno.inference.blueprint import Blueprint
from lfno.inference.checks import check_measured, divergence
from lfno.inference.estimates import estimates_of
from lfno.inference.long_records import in_windows
from lfno.inference.normaliser import Normaliser
from lfno.inference.rigs.forecast import forecast
from lfno.inference.rigs.shortcut import shortcut
from lfno.inference.rigs.stream import RigStream
from lfno.inference.stream import Stream
from lfno.inference.uncertainty import Uncertainty
from lfno.traits import traits_of

_BLOCK = 2**18  # Steps in a record, above which an operator that forgets is given it in windows.


class Surrogate(nn.Module):
    """A learned system in physical units. Call it on tensors, or use `predict` on arrays.

    A forcing is (batch, channel, time, *space), an initial state is (batch, channel, *space),
    and constant parameters are (batch, channel).
    """

    def __init__(self, blueprint: Blueprint, spec: DataSpec) -> None:
        super().__init__()
        self.blueprint, self.spec = blueprint, spec
        self.metrics: dict[str, Any] = {}
        """The results of the fit that gave these weights, with its `verdict` and `findings`."""
        self.uncertainty: Uncertainty | None = None
        """What that fit measured of its errors."""
        self.operator: Any = blueprint.build(spec)
        self.traits = traits_of(self.operator)
        arguments = inspect.signature(self.operator.forward).parameters
        self.takes_initial, self.takes_measured = "initial" in arguments, "measured" in arguments
        self.register_state_dict_post_hook(_drop_notes)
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
        spec = self.spec
        if self.traits.forgets and steps > _BLOCK:
            warm_up = math.ceil(self.operator.memory() / step)
            window = max(_BLOCK // 2, 3 * warm_up)
            return (window, warm_up) if window < steps else None
        if spec.warm_up is None or self.traits.any_duration:
            return None
        window = math.ceil(spec.extent[0] / step - 1e-6)
        warm_up = min(math.ceil(spec.warm_up * spec.spacing[0] / step), window // 2)
        return (window, warm_up) if window != steps else None

    def respond(
        self, batch: Trajectories, spacing: Spacing | None = None, **options: Any
    ) -> Tensor:
        """Return the response to a batch's inputs."""
        if batch.known:
            options["measured"] = batch.response[:, :, : batch.known]
        elif self.traits.has_state and self.spec.warm_up == 0:
            # A record that was fitted whole is scored from the start that was learned for it.
            options["start"] = "learned"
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
        channels = [layout.spread(role, values, grid) for role, values in encoded.items()]
        return torch.cat(channels, 1) if channels else first.new_zeros(len(first), 0, *grid), apart

    def decode(self, response: Tensor, given: dict[str, Tensor]) -> Tensor:
        """Return the operator's output in physical units, in the inputs' precision if it can be."""
        return self.normalisers["response"].decode(response, self.response_dtype(given))

    def response_dtype(self, given: dict[str, Tensor]) -> torch.dtype:
        """Return the precision of the response to some inputs."""
        first = next(iter(given.values()))
        if self.normalisers["response"].needs_float64 and first.device.type != "mps":
            return torch.float64
        return torch.promote_types(first.dtype, torch.float32)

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
        length. From the first few `measured` responses, an operator with a state estimates it.
        Samples that leave the range seen in training raise an `ExtrapolationWarning`, or
        with `return_in_range` are marked false in a second array.
        """
        alone = not options and all(x is None for x in (initial, parameters, measured, steps))
        if alone and self.traits.has_observer:
            quick = shortcut(self, forcing, spacing)
            if quick is not None:
                return (quick, np.ones(1, bool)) if return_in_range else quick
        given = self.as_tensors(forcing, initial, parameters)
        timeless = self._lacks_time(given)
        if timeless:
            given["forcing"] = given["forcing"].unsqueeze(2)
            if spacing is not None and np.size(spacing) < len(self.spec.shape):
                spacing = self.spec.spacing[0], *np.ravel(spacing).tolist()
        grid, spacing = self.grid_for(given, steps, spacing)
        points = self.traits.points_at_a_time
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
        array = layout.as_array(
            response[:, :, 0] if timeless else response, self.spec.names["response"]
        )
        return (array, in_range) if return_in_range else array

    def _lacks_time(self, given: dict[str, Tensor]) -> bool:
        """Whether this is a map with no time, and its inputs leave out that axis of length 1."""
        shape = self.spec.shape
        return shape[0] == 1 and "forcing" in given and given["forcing"].ndim == 1 + len(shape)

    def stream(
        self,
        *,
        initial: ArrayLike | None = None,
        parameters: ArrayLike | None = None,
        spacing: Spacing | None = None,
    ) -> Stream:
        """Start a record that will be predicted piece by piece, if the operator has a state."""
        kind = RigStream if self.traits.has_observer else Stream
        return kind(self, initial, parameters, spacing)

    def interval(
        self, forcing: ArrayLike | None = None, *, level: float = 0.9, **inputs: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high edges of a band that holds a share `level` of measured outputs.

        The inputs are those of `predict`.
        """
        intervals.check_level(self, level)
        response = self.predict(forcing, return_in_range=False, **inputs)
        return intervals.band(self, response, level, forcing=forcing, **inputs)

    def forecast(
        self,
        forcing: ArrayLike | None = None,
        *,
        measured: ArrayLike,
        horizon: int = 1,
        initial: ArrayLike | None = None,
        parameters: ArrayLike | None = None,
        spacing: Spacing | None = None,
    ) -> np.ndarray:
        """Return the response at each time, from `measured` outputs at least `horizon` steps old.

        NaN is not measured, and nor is any time past the end of `measured`.
        """
        given = self.as_tensors(forcing, initial, parameters)
        return forecast(self, given, self.as_tensor("measured", measured), horizon, spacing)

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The model's constants, terms, modes and delays by name, with their deviations."""
        return estimates_of(self)

    def no_observer(self) -> InputError:
        """Return the refusal of measurements, for an operator that cannot follow them."""
        return InputError(
            f"{self.blueprint.kind.__name__} has no observer to follow `measured` outputs; "
            "`picard` has, on data with no space axis."
        )

    def as_tensors(self, *inputs: ArrayLike | None) -> dict[str, Tensor]:
        """Turn the forcing, initial state and parameters into finite tensors on this device."""
        return {role: self.as_tensor(role, values) for role, values in _present(*inputs).items()}

    def as_tensor(self, name: str, values: Any) -> Tensor:
        """Turn one of those, or `measured`, into a tensor."""
        channels = self.spec.names.get("response" if name == "measured" else name, [])
        return layout.as_tensor(name, values, channels).to(next(self.operator.parameters()).device)

    def _checked(self, measured: ArrayLike, batch: int, grid: tuple[int, ...]) -> Tensor:
        values = self.as_tensor("measured", measured)
        if not self.takes_measured:
            raise InputError(
                f"{self.blueprint.kind.__name__} has no state to estimate from `measured`."
            )
        check_measured(values, batch, self.spec.channels("response"), grid[0])
        return values

    def in_range(self, tensors: dict[str, Tensor], spacing: Spacing | None = None) -> np.ndarray:
        """Return which samples keep to the values, and the input frequencies, seen in training."""
        checks = [self.normalisers[role].in_range(values) for role, values in tensors.items()]
        if "forcing" in tensors:
            checks.append(~self.too_fast(tensors["forcing"], spacing or self.spec.spacing))
        return torch.stack(checks).all(0).cpu().numpy()

    def too_fast(self, forcing: Tensor, spacing: Spacing) -> Tensor:
        """Return which samples have much power at frequencies that the training input lacked."""
        spec, sizes = self.spec, self.spec.statistics["forcing"].deviation
        bands = spec.excitation.band if spec.excitation else [spec.band] * len(sizes)
        return too_fast(forcing, spacing[0], bands, sizes)

    @property
    def failure_warning(self) -> str | None:
        """What to tell whoever uses this model, if its fit had the verdict `failed`."""
        if self.metrics.get("verdict") != "failed":
            return None
        reasons = " ".join(self.metrics["findings"][:1])
        return f"This model's fit failed, so do not trust its predictions. {reasons}"

    def vet(
        self, given: dict[str, Tensor], response: Tensor, spacing: Spacing, *, warn: Any
    ) -> np.ndarray:
        """Refuse a response that is not finite, and return which samples stayed in range.

        `warn` says whether one that did not raises a warning: for all samples, or for each.
        """
        if failure := self.failure_warning:
            warnings.warn(failure, FailedModelWarning, stacklevel=3)
        in_range = self.in_range(given | {"response": response}, spacing)
        if in_range.all():
            return in_range
        if not response.isfinite().all():
            raise divergence(self, given, response, spacing)
        if (warn & ~in_range).any():
            warnings.warn(describe_out_of_range(in_range), ExtrapolationWarning, stacklevel=3)
        return in_range

    def grid_for(
        self, given: dict[str, Tensor], steps: int | None, spacing: Spacing | None
    ) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """Return the grid that the inputs ask for, or say why the operator cannot serve it."""
        spec = self.spec
        layout.check_layout(spec, given)
        spacing = spec.spacing if spacing is None else check_spacing(spacing, len(spec.shape))
        grid = layout.grid_of(spec, given, steps)
        first_fixed = int(self.traits.any_duration or spec.warm_up is not None)
        for axis in range(first_fixed, len(grid)):
            layout.check_extent(spec, axis, grid[axis], spacing[axis], self.blueprint.kind.__name__)
        return grid, spacing


def describe_out_of_range(in_range: np.ndarray) -> str:
    """Name the samples that left the range seen in training."""
    outside = np.flatnonzero(~in_range)
    listed = ", ".join(map(str, outside[:20])) + (", ..." if len(outside) > 20 else "")
    return (
        f"{len(outside)} of {len(in_range)} samples leave the range seen in training, in value "
        f"or in frequency, so their predictions may be wrong: {listed}."
    )


def _present(*inputs: Any) -> dict[str, Any]:
    return {role: values for role, values in zip(INPUTS, inputs, strict=True) if values is not None}


def _drop_notes(module: nn.Module, state: dict[str, Any], *_: Any) -> None:
    """A `neuralop` model adds its constructor's arguments, functions included, to the weights."""
    state.pop("_metadata", None)

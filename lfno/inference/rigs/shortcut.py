"""`Surrogate.predict` in NumPy, for a record so short that torch's overhead would be most of it."""

from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from lfno.core.dispatch import tuned_path
from lfno.core.grid import Spacing, check_spacing
from lfno.data import are_complex
from lfno.dynamics.feed import Feed, fed
from lfno.dynamics.marching import march
from lfno.dynamics.picard import Picard
from lfno.dynamics.step import Stepper
from lfno.inference.rigs.plant import Plant

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_MOST_VALUES = 2**14  # Of a forcing. With more, the overhead no longer matters.


class _Layout(NamedTuple):
    """A model as it was when it last predicted."""

    key: tuple[Any, ...]
    model: Stepper
    feed: Feed
    first_input: bytes | None = None
    start: np.ndarray = np.empty((0, 0))


_layouts: WeakKeyDictionary[Picard, _Layout] = WeakKeyDictionary()


def shortcut(surrogate: "Surrogate", forcing: Any, spacing: Spacing | None) -> np.ndarray | None:
    """Return the response to a forcing alone, or None if there is anything to convert or to say."""
    if not _suits(surrogate, forcing):
        return None
    spacing = surrogate.spec.spacing if spacing is None else check_spacing(spacing, 1)
    centre, deviation, low, high = surrogate.normalisers["forcing"].table.numpy()
    series = forcing[0].T
    if not ((low <= series) & (series <= high)).all():
        return None
    series = np.require((series - centre) / deviation, requirements="C")
    _, model, feed, _, start = _layout(surrogate, spacing[0], series[0])
    padded = np.concatenate([series[:1].repeat(feed.memory, axis=0), series])
    drive = fed(feed, padded, len(padded) - len(series), len(padded) - 1, 0)
    centre, deviation, low, high = surrogate.normalisers["response"].table.numpy()
    response = centre + deviation * march(model, start, drive[None])[1][0, :: feed.substeps]
    if not ((low <= response) & (response <= high)).all():
        return None
    if surrogate.too_fast(torch.from_numpy(forcing.copy()), spacing):
        return None
    return np.ascontiguousarray(response.T[None])


def _suits(surrogate: "Surrogate", forcing: Any) -> bool:
    """Whether this is one plain record, for one model that needs nothing else."""
    spec, operator = surrogate.spec, surrogate.operator
    return (
        type(forcing) is np.ndarray
        and forcing.dtype == np.float64
        and forcing.ndim == 3
        and forcing.shape[:2] == (1, spec.channels("forcing"))
        and 0 < forcing.size <= _MOST_VALUES
        and spec.statistics.keys() == {"forcing", "response"}
        and not (operator.peers or surrogate.failure_warning or are_complex(spec.names["response"]))
        and tuned_path(operator.dynamics)
    )


def _layout(surrogate: "Surrogate", step: float, first: np.ndarray) -> _Layout:
    """Return the model for the kernels, and its start. Neither is made again without cause."""
    operator: Picard = surrogate.operator
    weights = operator.dynamics, operator.hidden, operator.readout, operator.start, operator.reach
    options = operator.rate, operator.taps, operator.interpolation, operator.max_step
    key = step, operator.starts_from, options, [x.detach().numpy().tobytes() for x in weights]
    first_input = first.tobytes() if operator.starts_from == "rest" else b""
    layout = _layouts.get(operator)
    if layout is None or layout.key != key:
        plant = Plant(surrogate, step)
        layout = _Layout(key, plant.models[0], plant.feed())
    if layout.first_input != first_input:
        with torch.no_grad():
            _, carry = operator.advance(torch.from_numpy(first)[None, :, None], (step,))
        layout = layout._replace(first_input=first_input, start=carry.state.numpy())
    _layouts[operator] = layout
    return layout

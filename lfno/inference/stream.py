"""Predicting a record piece by piece."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lfno.core.grid import Spacing
from lfno.errors import InputError
from lfno.inference.layout import as_array

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate


class Stream:
    """Carries the state from one piece of a record to the next. `Surrogate.stream` makes one.

    The pieces may have any lengths, and together give what one call on the whole record gives.
    With `sinc` interpolation the response lags nine samples behind, and `finish` gives the rest.
    """

    def __init__(
        self,
        surrogate: "Surrogate",
        initial: ArrayLike | None,
        parameters: ArrayLike | None,
        spacing: Spacing | None,
    ) -> None:
        if not surrogate.traits.has_state:
            raise InputError(
                f"{surrogate.blueprint.kind.__name__} has no state to carry between pieces; "
                "`picard` has."
            )
        self._surrogate, self._constants, self._spacing = surrogate, (initial, parameters), spacing
        self._carry: Any = None
        self._last: tuple[dict[str, Tensor], Spacing] | None = None
        self.in_range: np.ndarray | None = None
        """For each sample, whether every piece so far stayed in the range seen in training."""

    def predict(self, forcing: ArrayLike | None = None, *, steps: int | None = None) -> np.ndarray:
        """Return the response to the next piece of forcing, or with none the next `steps`."""
        given = self._surrogate.as_tensors(forcing, *self._constants)
        grid, spacing = self._surrogate.grid_for(given, steps, self._spacing)
        batch = len(next(iter(given.values())))
        if self.in_range is not None and batch != len(self.in_range):
            raise InputError(
                f"This stream has {len(self.in_range)} samples, but the piece has {batch}."
            )
        self._last = given, spacing
        return self._advance(given, spacing, grid)

    def finish(self) -> np.ndarray:
        """Return what remains of the response once the record has ended."""
        if self._last is None:
            raise InputError("This stream has had no piece yet.")
        return self._advance(*self._last, grid=None)

    @torch.inference_mode()
    def _advance(
        self, given: dict[str, Tensor], spacing: Spacing, grid: tuple[int, ...] | None
    ) -> np.ndarray:
        """March over a piece's `grid`, or with none to the record's end."""
        surrogate = self._surrogate
        signal, apart = surrogate.encode(given, grid) if grid else (self._carry.inputs[..., :0], {})
        response, carry = surrogate.operator.advance(
            signal, spacing, carry=self._carry, last=not grid, **apart
        )
        response = surrogate.decode(response, given)
        in_range = surrogate.vet(given, response, spacing, warn=True)
        self._carry = carry
        self.in_range = in_range if self.in_range is None else in_range & self.in_range
        return as_array(response, surrogate.spec.names["response"])

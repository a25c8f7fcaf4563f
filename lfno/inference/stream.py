"""Predicting a record piece by piece."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from lfno.core.grid import Spacing
from lfno.errors import InputError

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
        if not hasattr(surrogate.operator, "advance"):
            raise InputError(
                f"{surrogate.blueprint.kind.__name__} has no state to carry between pieces; "
                "`picard` has."
            )
        self._surrogate, self._constants, self._spacing = surrogate, (initial, parameters), spacing
        self._carry: Any = None
        self.in_range: np.ndarray | None = None
        """For each sample, whether every piece so far stayed in the range seen in training."""

    def predict(self, forcing: ArrayLike | None = None, *, steps: int | None = None) -> np.ndarray:
        """Return the response to the next piece of forcing, or with none the next `steps`."""
        surrogate, operator = self._surrogate, self._surrogate.operator
        given = surrogate.as_tensors(forcing, *self._constants)
        grid, spacing = surrogate.grid_for(given, steps, self._spacing)
        with torch.inference_mode():
            signal, apart = surrogate.encode(given, grid)
            if self.in_range is not None and len(signal) != len(self.in_range):
                raise InputError(
                    f"This stream has {len(self.in_range)} samples, but the piece has "
                    f"{len(signal)}."
                )
            response, carry = operator.advance(
                signal, spacing, carry=self._carry, last=False, **apart
            )  # type: ignore[operator]
            response = surrogate.decode(response, given)
            in_range = surrogate.vet(given, response, spacing, warn=True)
        self._steps = spacing
        self._carry, self.in_range = (
            carry,
            in_range if self.in_range is None else in_range & self.in_range,
        )
        return response.cpu().numpy()

    def finish(self) -> np.ndarray:
        """Return what remains of the response once the record has ended."""
        if self._carry is None:
            raise InputError("This stream has had no piece yet.")
        with torch.inference_mode():
            nothing = self._carry.inputs[:, :, :0]
            response, self._carry = self._surrogate.operator.advance(
                nothing, self._steps, carry=self._carry
            )  # type: ignore[operator]
            return self._surrogate.units["response"].decode(response).numpy()

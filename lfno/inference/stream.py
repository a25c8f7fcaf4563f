"""Predicting a record piece by piece."""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lfno.core.grid import Spacing, check_spacing
from lfno.errors import InputError
from lfno.inference.layout import as_array

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate


@dataclass(frozen=True, eq=False)
class State:
    """All that a stream remembers. Later pieces leave it as it is."""

    carry: Any
    in_range: np.ndarray
    origin: tuple[Any, ...]
    """The form of model, and the spacing, that it has a meaning for."""

    @property
    def values(self) -> np.ndarray:
        """The model's state at the last sample that was answered, in the model's own units.

        `np.asarray` gives it too.
        """
        values = np.array(self.carry.state.cpu().numpy())
        values.flags.writeable = False  # A change would be lost.
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def copy(self) -> Self:
        """Return a state that shares nothing with this one."""
        return copy.deepcopy(self)


class Stream:
    """Carries the state from one piece of a record to the next. `Surrogate.stream` makes one.

    The pieces may have any lengths, and together give what one call on the whole record gives.
    """

    def __init__(
        self,
        surrogate: "Surrogate",
        initial: ArrayLike | None,
        parameters: ArrayLike | None,
        spacing: Spacing | None,
    ) -> None:
        if not (surrogate.traits.has_state or surrogate.traits.streams):
            raise InputError(
                f"This {surrogate.blueprint.kind.__name__} has no state to carry between pieces; "
                "`picard` has, and a causal `lfno`."
            )
        spec, self._surrogate = surrogate.spec, surrogate
        self._constants = surrogate.as_tensors(None, initial, parameters)
        self._spacing = spec.spacing if spacing is None else check_spacing(spacing, len(spec.shape))
        shapes = [tuple(weight.shape) for weight in surrogate.parameters()]
        self._origin: tuple[Any, ...] = surrogate.blueprint.kind.__name__, shapes, self._spacing
        self._carry: Any = None
        self._no_response: np.ndarray | None = None
        self.in_range: np.ndarray | None = None
        """For each sample, whether every piece so far stayed in the range seen in training."""

    @property
    def state(self) -> State | None:
        """Where the stream stands, or None before its first piece. Set it to go on from there."""
        if self.in_range is None:
            return None
        return State(self._carry, self.in_range.copy(), self._origin)

    @state.setter
    def state(self, state: State | ArrayLike | None) -> None:
        self._restore(state)

    def copy(self) -> Self:
        """Return a stream that goes on from here by itself, on the same surrogate."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))  # A piece replaces what a stream holds, and never changes it.
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code means nothing in another process, so a pickle holds only the state."""
        constants = map(self._constants.get, ("initial", "parameters"))
        return type(self), (self._surrogate, *constants, self._spacing), {"state": self.state}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self.state = stored["state"]

    @torch.inference_mode()
    def predict(
        self,
        forcing: ArrayLike | None = None,
        *,
        steps: int | None = None,
        measured: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return the response to the next piece of forcing, or with none the next `steps`."""
        surrogate = self._surrogate
        if measured is not None:
            raise surrogate.no_observer()
        given, grid = self._checked(forcing, steps)
        signal, apart = surrogate.encode(given, grid)
        response, carry = surrogate.operator.advance(
            signal, self._spacing, carry=self._carry, **apart
        )
        response = surrogate.decode(response, given)
        self._vet(given, response)
        array = as_array(response, surrogate.spec.names["response"])
        self._carry, self._no_response = carry, array[:, :, :0].copy()
        return array

    def finish(self) -> np.ndarray:
        """Return what remains of the response once the record has ended."""
        if self._no_response is None:
            raise InputError("This stream has had no piece yet.")
        return self._no_response

    def _restore(self, state: State | ArrayLike | None) -> None:
        if state is None:
            self._carry = self.in_range = None
        elif not isinstance(state, State) or state.origin != self._origin:
            raise InputError("`state` must come from a stream of this model, at this spacing.")
        else:
            self._carry, self.in_range = state.carry, state.in_range.copy()

    def _checked(
        self, forcing: ArrayLike | None, steps: int | None
    ) -> tuple[dict[str, Tensor], tuple[int, ...]]:
        """Return a piece's inputs and its grid, or say what is wrong with it."""
        given = self._surrogate.as_tensors(forcing, None, None) | self._constants
        grid, _ = self._surrogate.grid_for(given, steps, self._spacing)
        batch = len(next(iter(given.values())))
        if self.in_range is not None and batch != len(self.in_range):
            raise InputError(
                f"This stream has {len(self.in_range)} samples, but the piece has {batch}."
            )
        return given, grid

    def _vet(self, given: dict[str, Tensor], response: Tensor) -> None:
        """Refuse a response that is not finite, and warn of a sample that has left the range."""
        before = np.ones(len(response), bool) if self.in_range is None else self.in_range
        self.in_range = before & self._surrogate.vet(given, response, self._spacing, warn=before)

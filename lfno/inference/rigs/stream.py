"""The stream of a state-space model: compiled, and able to follow measurements."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from lfno.core.grid import Spacing
from lfno.data import are_complex
from lfno.dynamics.streaming import Member, packed, stream_piece
from lfno.errors import InputError
from lfno.inference import layout
from lfno.inference.rigs.plant import Plant
from lfno.inference.stream import State, Stream

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate

_SHORT = 8  # Samples in a piece that is too short for its frequencies to be judged.


class Carry(NamedTuple):
    """See `stream_piece`."""

    states: np.ndarray
    covariances: np.ndarray
    """Empty until the first measurement."""
    history: np.ndarray | None
    time: int
    waiting: int
    known: bool
    """Whether the first measurement finds the model's state known."""
    size: int
    """Of the model's state."""

    @property
    def state(self) -> Float[Tensor, "batch member*state"]:
        """The model's part of the states."""
        return torch.from_numpy(self.states[..., : self.size]).flatten(1)


class _Piece(NamedTuple):
    """What pieces of one shape and type have in common."""

    form: tuple[Any, ...]
    given: dict[str, Tensor]
    """The inputs of the first such piece."""
    shape: tuple[int, int, int]
    """Of the response."""
    dtype: torch.dtype
    is_plain: bool
    """Whether the response is real and in float64, as the kernel writes it."""
    no_forcing: np.ndarray
    no_readings: np.ndarray


class RigStream(Stream):
    """With `sinc` interpolation the response lags nine samples behind, and `finish` gives the rest.

    Its `state` can also be set to an array of `values`, which measurements then correct.
    """

    _carry: Carry | None

    def __init__(
        self,
        surrogate: "Surrogate",
        initial: ArrayLike | None,
        parameters: ArrayLike | None,
        spacing: Spacing | None,
    ) -> None:
        super().__init__(surrogate, initial, parameters, spacing)
        self._plant = plant = Plant(surrogate, self._spacing[0])
        self._feed = plant.feed()
        self._origin += self._feed.memory, self._feed.look_ahead, plant.noise.colour.shape
        self._members: Any = None
        self._piece: _Piece | None = None

    def predict(
        self,
        forcing: ArrayLike | None = None,
        *,
        steps: int | None = None,
        measured: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return the response to the next piece of forcing, or with none the next `steps`.

        `measured` is shaped like the piece's response, and NaN is not measured. Each reading
        corrects the state, so each prediction is from the readings before its own time.
        """
        piece, carry = self._piece, self._carry
        form: tuple[Any, ...] = (steps,)
        if forcing is not None:
            forcing = self._as_array("forcing", forcing)
            form = forcing.shape, forcing.dtype, steps
        is_new = piece is None or form != piece.form
        if is_new:
            piece, carry = self._prepared(forcing, steps, form)
        assert piece is not None and carry is not None
        readings = piece.no_readings if measured is None else self._readings(measured, piece)
        values = piece.no_forcing if forcing is None else forcing.astype(float, order="C")
        answered = piece.shape[2] + carry.waiting - self._feed.look_ahead
        # A record's first sample is answered at once, since that needs no step.
        answered = max(answered, 0 if carry.time else 1)
        return self._answer(piece, carry, values, readings, answered, look=is_new)

    def finish(self) -> np.ndarray:
        """Return what remains of the response once the record has ended."""
        piece, carry = self._piece, self._carry
        if piece is None or carry is None:
            raise InputError("This stream has had no piece yet.")
        nothing = np.empty((*piece.no_forcing.shape[:2], 0))
        return self._answer(piece, carry, nothing, piece.no_readings, carry.waiting, look=True)

    def _answer(
        self,
        piece: _Piece,
        carry: Carry,
        forcing: np.ndarray,
        readings: np.ndarray,
        answered: int,
        *,
        look: bool,
    ) -> np.ndarray:
        """Run the kernel on copies, so that a refused piece leaves the stream as it was."""
        states, covariances, history, time, waiting, known, size = carry
        assert history is not None
        if readings.size and not covariances.size:
            covariances = self._plant.covariances(len(states), known=known)
        states, covariances, history = states.copy(), covariances.copy(), history.copy()
        in_range = np.ones(len(states), bool) if self.in_range is None else self.in_range
        response, length = np.empty((len(states), piece.shape[1], answered)), forcing.shape[2]
        memory = states, covariances, history, time, waiting
        ordinary = stream_piece(self._members, *memory, forcing, readings, in_range, response)
        if look or not ordinary or length > _SHORT:
            self._look_closely(piece, forcing, response)
        waiting += length - answered
        self._carry = Carry(states, covariances, history, time + answered, waiting, known, size)
        self._piece = piece
        if piece.is_plain:
            return response
        names = self._surrogate.spec.names["response"]
        return layout.as_array(torch.from_numpy(response).to(piece.dtype), names)

    def _look_closely(self, piece: _Piece, forcing: np.ndarray, response: np.ndarray) -> None:
        given = {role: values.cpu() for role, values in piece.given.items()}
        if "forcing" in given:
            given["forcing"] = layout.as_tensor("forcing", forcing, [])
        self._vet(given, torch.from_numpy(response))

    def _as_array(self, name: str, values: Any) -> np.ndarray:
        """Leave a plain array of floats as it is, since the kernel checks its values."""
        if type(values) is list:
            values = np.asarray(values)
        if type(values) is np.ndarray and values.dtype.kind == "f":
            return values
        return self._surrogate.as_tensor(name, values).cpu().numpy()

    def _readings(self, measured: ArrayLike, piece: _Piece) -> np.ndarray:
        readings = self._as_array("measured", measured)
        if readings.shape != piece.shape:
            raise InputError(f"`measured` must be shaped {piece.shape}, got {readings.shape}.")
        return readings.astype(float, order="C")

    def _prepared(
        self, forcing: ArrayLike | None, steps: int | None, form: tuple[Any, ...]
    ) -> tuple[_Piece, Carry]:
        """Check a piece of a new shape or type in full. Return it, and what it goes on from."""
        surrogate, carry = self._surrogate, self._carry
        given, (length,) = self._checked(forcing, steps)
        batch, outputs = len(next(iter(given.values()))), surrogate.spec.channels("response")
        if carry is None or self._piece is None:
            carry = self._opened(given, length, carry)
        dtype = surrogate.response_dtype(given)
        is_plain = dtype == torch.float64 and not are_complex(surrogate.spec.names["response"])
        no_forcing = np.empty((batch, surrogate.spec.channels("forcing"), length))
        shape, no_readings = (batch, outputs, length), np.empty((batch, outputs, 0))
        return _Piece(form, given, shape, dtype, is_plain, no_forcing, no_readings), carry

    def _opened(self, given: dict[str, Tensor], length: int, carry: Carry | None) -> Carry:
        """Lay the model out for these samples, and fill in what a record's start leaves open."""
        surrogate, plant = self._surrogate, self._plant
        signal, apart = surrogate.encode({k: x.double() for k, x in given.items()}, (length,))
        first = signal[:, :, 0].cpu().double().numpy()
        roles = [role for role in ("forcing", "response") if role in surrogate.normalisers]
        scales = np.hstack([surrogate.normalisers[role].table.numpy() for role in roles])
        constants = first[:, surrogate.spec.channels("forcing") :].copy()
        shared = plant.noise, self._feed, scales, constants, plant.operator.median == "lower"
        self._members = packed([Member(model, *shared) for model in plant.models])
        carry = carry or self._carry_at(plant.start(signal, **apart), known=plant.start_is_known)
        if carry.history is not None:
            return carry
        # Before its first sample an input is taken to have been constant, and nothing is measured.
        row = np.hstack([first, np.full((len(first), len(plant.noise.colour)), np.nan)])
        return carry._replace(history=np.repeat(row[:, None], self._feed.memory, axis=1))

    def _restore(self, state: State | ArrayLike | None) -> None:
        if state is None or isinstance(state, State):
            super()._restore(state)
        else:
            self._set_values(layout.as_tensor("state", state, []).double().numpy())
        piece, carry = self._piece, self._carry
        if not (
            piece and carry and carry.history is not None and len(carry.states) == piece.shape[0]
        ):
            self._piece = None

    def _set_values(self, values: np.ndarray) -> None:
        plant, before = self._plant, self._carry
        batch, size = (
            "batch" if before is None else len(before.states),
            len(plant.models) * plant.size,
        )
        if values.ndim != 2 or values.shape[1] != size or batch not in ("batch", len(values)):
            raise InputError(f"`state` must be shaped ({batch}, {size}), got {values.shape}.")
        carry = self._carry_at(plant.without_noise(values), known=False)
        if before is None:
            self._carry, self.in_range = carry, np.ones(len(values), bool)
        else:
            self._carry = before._replace(
                states=carry.states, covariances=carry.covariances, known=False
            )

    def _carry_at(self, states: np.ndarray, *, known: bool) -> Carry:
        covariances = np.empty((*states.shape[:2], 0, 0))
        return Carry(states, covariances, None, 0, 0, known, self._plant.size)

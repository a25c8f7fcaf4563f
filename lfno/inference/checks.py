"""What a surrogate says of readings that it cannot use, and of a response that went wrong."""

from typing import TYPE_CHECKING

from torch import Tensor

from lfno.core.grid import Spacing
from lfno.errors import DivergenceError, InputError, LeftBallError

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate


def check_measured(values: Tensor, batch: int, channels: int, length: int) -> None:
    """Refuse readings that are not those of the first times of some records."""
    if (
        values.ndim != 3
        or values.shape[:2] != (batch, channels)
        or not 0 < values.shape[2] <= length
    ):
        raise InputError(
            f"`measured` must be shaped ({batch}, {channels}, up to {length}), got "
            f"{tuple(values.shape)}."
        )


def divergence(
    surrogate: "Surrogate", given: dict[str, Tensor], response: Tensor, spacing: Spacing
) -> DivergenceError:
    """Return the error for the first sample whose response is not finite."""
    sample, _, step, *_ = (~response.isfinite()).nonzero()[0].tolist()
    if not surrogate.traits.stops:
        return DivergenceError(
            f"The prediction for sample {sample} blew up at step {step}: "
            "its input drives the model far outside the range seen in training."
        )
    one, response = {role: x[sample : sample + 1] for role, x in given.items()}, response[sample]
    signal, apart = surrogate.encode(one, response.shape[1:])
    time, blow_up = surrogate.operator.stop(signal, spacing, **apart) or (step * spacing[0], None)
    if not surrogate.traits.bounded:
        message = f"Sample {sample} blows up at time {blow_up or time:.4g}."
    else:
        radius = surrogate.operator.bound * surrogate.spec.statistics["response"].deviation[0]
        verb = (
            f"leaves the ball |u| <= {radius:.4g} at time {time:.4g}"
            if time
            else f"starts outside the ball |u| <= {radius:.4g}"
        )
        ending = f", and is growing towards a blow-up at time {blow_up:.4g}" if blow_up else ""
        message = f"Sample {sample} {verb}{ending}. The operator was built for that ball only."
    return LeftBallError(message, time, blow_up, response[:, :step].cpu().numpy())

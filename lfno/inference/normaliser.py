"""Between physical units and the unit scale that operators work in."""

import torch
from torch import Tensor, nn

from lfno.data import Statistics

_MARGIN = 0.05  # How far past the training range a value may go, as a share of that range.
_FAR_OFF = 100  # An offset of this many deviations costs float32 two of its seven digits.
_FLOAT32_SIZES = 1e-30, 1e30


class Normaliser(nn.Module):
    """Shifts and scales each channel of (batch, channel, ...), in the precision it is given."""

    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        columns = [statistics.centre, statistics.deviation, statistics.low, statistics.high]
        centre, deviation, low, high = torch.tensor(columns, dtype=torch.float64)
        margin = _MARGIN * (high - low) + 1e-6 * deviation
        # No buffer: `module.float()` must not round a large offset.
        self.table = torch.stack([centre, deviation, low - margin, high + margin])
        """Each channel's centre and deviation, and the least and the most that is in range."""
        smallest, largest = _FLOAT32_SIZES
        self.needs_float64 = not all(
            abs(centre) < _FAR_OFF * deviation and smallest < deviation < largest
            for centre, deviation in zip(statistics.centre, statistics.deviation, strict=True)
        )
        """Whether physical values in float32 would lose their detail."""
        self._placed: dict[tuple[object, ...], tuple[Tensor, ...]] = {}

    def encode(self, values: Tensor) -> Tensor:
        """Map physical values to the unit scale."""
        centre, deviation, *_ = self._like(values)
        return (values - centre) / deviation

    def decode(self, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Map values on the unit scale to physical ones, in any other `dtype`."""
        values = values.to(dtype or values.dtype, copy=True)
        centre, deviation, *_ = self._like(values)
        return values.mul_(deviation).add_(centre)

    def scale(self, values: Tensor) -> Tensor:
        """Divide by each channel's deviation, with no shift."""
        return values / self._like(values)[1]

    def in_range(self, values: Tensor) -> Tensor:
        """Return, for each sample, whether it stays within the range seen in training."""
        *_, low, high = self._like(values)
        if not values.numel():
            return values.new_ones(len(values), dtype=torch.bool)
        rows = values.reshape(*values.shape[:2], -1)
        return ((rows.amin(2) >= low.flatten()) & (rows.amax(2) <= high.flatten())).all(1)

    def _like(self, values: Tensor) -> tuple[Tensor, ...]:
        # Integers and half precision must not round the table.
        least = torch.float32 if values.is_floating_point() else torch.float64
        dtype = torch.promote_types(values.dtype, least)
        key = dtype, values.device, values.ndim
        if key not in self._placed:
            with torch.inference_mode(False):
                table = self.table.to(dtype).to(values.device, copy=True)
                self._placed[key] = table.view(4, -1, *[1] * (values.ndim - 2)).unbind()
        return self._placed[key]

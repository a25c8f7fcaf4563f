"""A fitted Picard operator, with an LFNO that has learned what it leaves."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lfno.core.grid import Spacing
from lfno.core.poles import Part
from lfno.dynamics.picard import Picard
from lfno.operators.gated_lfno import GatedLFNO
from lfno.traits import Traits


class Carry(NamedTuple):
    """What one piece of a record leaves for the next."""

    picard: Any
    correction: Any

    @property
    def state(self) -> Tensor:
        """The Picard operator's state."""
        return self.picard.state


class CorrectedPicard(nn.Module):
    """y = P(f) + size · LFNO(f, P(f)), where P is a Picard operator whose weights stay fixed.

    LFNO reads P's prediction, so it need not learn the system's resonances again.

    Args:
        width: LFNO's channels.
        poles: Its poles, for each channel in each block.
        layers: Its blocks.
        picard: The arguments of P, which `lfno fit` takes from the run that it corrects.
        size: P's error, on the unit scale, likewise.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        width: int = 16,
        poles: int = 4,
        layers: int = 6,
        picard: dict[str, Any] | None = None,
        size: float | None = None,
        initial_channels: int = 0,
        extent: Spacing | None = None,
        band: float | None = None,
    ) -> None:
        super().__init__()
        shape: dict[str, Any] = {"width": width, "poles": poles, "layers": layers, "causal": True}
        # It comes first, since a surrogate computes in the precision of its first weight.
        self.correction = GatedLFNO(
            in_channels + out_channels, out_channels, extent=extent, band=band, **shape
        )
        self.picard = Picard(
            in_channels, out_channels, initial_channels=initial_channels, **picard or {}
        ).requires_grad_(False)
        self.size = size or 1.0
        causal = self.picard.traits.causal
        self.traits = Traits(causal=causal, any_duration=True, streams=causal)

    @torch.no_grad()
    def start_from(self, fitted: Picard) -> None:
        """Take a fitted operator's weights for P, and its poles as LFNO's first ones."""
        self.picard.load_state_dict(fitted.state_dict())
        dynamics = fitted.state_space().dynamics
        poles = torch.linalg.eigvals(dynamics[:, : len(dynamics)])
        self.correction.start_from(poles[poles.imag >= 0])

    def forward(
        self,
        signal: Tensor,
        spacing: Spacing | None = None,
        *,
        initial: Tensor | None = None,
        measured: Tensor | None = None,
        uncorrected: Tensor | None = None,
        part: Part = "full",
    ) -> Tensor:
        """Predict the response. `uncorrected` is P's prediction, if that is known already.

        `part` selects a part of the correction, as for LFNO alone.
        """
        if uncorrected is None:
            uncorrected = self.picard(signal, spacing, initial=initial, measured=measured)
        uncorrected = uncorrected.to(signal)
        both = torch.cat([signal, uncorrected], dim=1)
        return uncorrected + self.size * self.correction(both, spacing, part)

    def advance(
        self,
        signal: Tensor,
        spacing: Spacing,
        *,
        initial: Tensor | None = None,
        carry: Carry | None = None,
    ) -> tuple[Tensor, Carry]:
        """Predict the next piece of a record, from the `carry` that the piece before it left."""
        first, second = carry or (None, None)
        uncorrected, first = self.picard.advance(signal, spacing, initial=initial, carry=first)
        both = torch.cat([signal, uncorrected], dim=1)
        correction, second = self.correction.advance(both, spacing, carry=second)
        return uncorrected + self.size * correction, Carry(first, second)

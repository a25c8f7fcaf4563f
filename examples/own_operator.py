"""Your own `nn.Module` beside LFNO, at the same budget: `python examples/own_operator.py`."""

import sys

from torch import Tensor, nn

import lfno
from lfno.cli.main import main


class Convolutions(nn.Module):
    """Causal dilated convolutions."""

    def __init__(self, in_channels: int, out_channels: int, width: int = 16) -> None:
        super().__init__()
        self.lift, self.project = (
            nn.Conv1d(in_channels, width, 1),
            nn.Conv1d(width, out_channels, 1),
        )
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 2, dilation=2**k) for k in range(7))

    def forward(self, signal: Tensor, spacing: tuple[float, ...]) -> Tensor:
        state = self.lift(signal)
        for k, layer in enumerate(self.layers):
            state = state + layer(nn.functional.pad(state, (2**k, 0))).tanh()
        return self.project(state)


if __name__ == "__main__":
    options = {
        "data.forcing": "Multisine",
        "data.steps": 128,
        "data.step": 0.1,
        "trainer.max_steps": int(sys.argv[1]) if sys.argv[1:] else 1000,
    }
    for name, operator in {"mine": Convolutions, "lfno": "lfno"}.items():
        lfno.fit(task="duffing_c05", operator=operator, run_dir=f"logs/{name}", options=options)
    main(["compare", "logs/mine", "logs/lfno", "--output", "report"])

"""A `neuralop` model as an operator: `python examples/neuralop_fno.py`.

It needs `pip install neuraloperator`.
"""

import sys

from neuralop.models import FNO
from torch import Tensor, nn

import lfno


class TheirFNO(nn.Module):
    """`neuraloperator`'s FNO over time and one space axis."""

    def __init__(self, in_channels: int, out_channels: int, width: int = 16) -> None:
        super().__init__()
        self.model = FNO((8, 16), in_channels, out_channels, hidden_channels=width)

    def forward(self, signal: Tensor, spacing: tuple[float, ...]) -> Tensor:
        return self.model(signal)


if __name__ == "__main__":
    options = {
        "data.samples": 100,
        "data.steps": 20,
        "model.loss": "h1",
        "trainer.max_steps": int(sys.argv[1]) if sys.argv[1:] else 1000,
    }
    lfno.fit(task="heat", operator=TheirFNO, run_dir="logs/neuralop", options=options)
    print(lfno.load("logs/neuralop", operator=TheirFNO).metrics["test/rel_l2"])

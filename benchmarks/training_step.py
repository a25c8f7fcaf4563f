"""A training step of LNO and LFNO at the paper's size, against the term-by-term formula.

python benchmarks/training_step.py
"""

import math

import torch
from timing import adam_step, medians
from torch import Tensor, nn

import lfno


class TermByTerm(nn.Module):
    """Equation 10 as it is printed: one term for each frequency, pair of channels and pole."""

    def __init__(self, layer: lfno.PoleResidue) -> None:
        super().__init__()
        self.bank, self.local = layer.bank, layer.local

    def forward(self, signal: Tensor, spacing: tuple[float], part: str) -> Tensor:
        poles, residues = self.bank.poles_and_residues()
        poles, residues, length = (
            poles[0, ..., None],
            residues[0, :, :, 0, :, None],
            signal.shape[2],
        )
        alpha = torch.fft.fft(signal, norm="forward")
        terms = residues / (2j * math.pi * torch.fft.fftfreq(length, spacing[0]) - poles)
        gamma = -torch.einsum("bif,iopf->biop", alpha, terms)
        response = torch.einsum(
            "biop,iopt->bot", gamma, torch.exp(poles * spacing[0] * torch.arange(length))
        )
        if part == "full":
            response = response + torch.fft.ifft(
                torch.einsum("bif,iopf->bof", alpha, terms), norm="forward"
            )
        return response.real + self.local(signal)


class Direct(nn.Module):
    """An operator with its pole-residue layers term by term, and no fused kernel."""

    def __init__(self, operator: nn.Module, layers: nn.ModuleList) -> None:
        super().__init__()
        for index, layer in enumerate(layers):
            layers[index] = TermByTerm(layer)
        self.operator = operator

    def forward(self, signal: Tensor, spacing: tuple[float]) -> Tensor:
        with lfno.plain_definitions():
            return self.operator(signal, spacing)


def main() -> None:
    """Print a row for each operator and baseline."""
    signal, lno, lfno_, deep = (
        torch.randn(64, 1, 2048),
        lfno.LNO(1, 1),
        lfno.LFNO(1, 1),
        lfno.LNO(1, 1, layers=4),
    )
    cases = {
        "LNO, against itself term by term": (lfno.LNO(1, 1), Direct(lno, lno.layers)),
        "LFNO, against four whole layers term by term": (
            lfno.LFNO(1, 1),
            Direct(deep, deep.layers),
        ),
        "LFNO, against its transient parts term by term": (
            lfno.LFNO(1, 1),
            Direct(lfno_, lfno_.transient),
        ),
    }
    for name, modules in cases.items():
        ours, direct = medians(*(adam_step(module, signal, (0.01,)) for module in modules))
        print(f"{name:48}{1e3 * ours:6.1f} ms {1e3 * direct:6.1f} ms {direct / ours:5.1f}x")


if __name__ == "__main__":
    main()

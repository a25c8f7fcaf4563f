"""Operators as plain modules: a training step, a batch's inference, and one sample's."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cache

import torch
from baselines import Direct, neuraloperator_twin
from timing import Job, compare, inference, medians, training
from torch import Tensor, nn

import lfno
from lfno.core.cpu.tiles import product, tile
from lfno.core.dispatch import kernel
from lfno.reporting.costs import count_operations

Shape = tuple[int, ...]
ODE, PDE = (64, 2048), (50, 50, 50)
_FNOS = [
    (ODE, 4, (16,)),
    (ODE, 32, (16,)),
    (PDE, 16, (4, 4)),
    (PDE, 16, (12, 12)),
    ((16, 128, 128), 32, (16, 16)),
    ((4, 32, 32, 32), 16, (8, 8, 8)),
    ((32, 256), 64, (32,)),
    ((8, 4099), 16, (64,)),
    ((2, 65536), 8, (256,)),
]
"""The batch and the grid, the width, and the modes."""
USES: dict[str, Callable[[nn.Module, Tensor], Job]] = {
    "step": training,
    "batch": inference,
    "one sample": lambda module, signal: inference(module, signal[:1]),
}


def paper(device: torch.device) -> None:
    """A training step at the LFNO paper's sizes, against the term-by-term formula."""
    fields = {"width": 16, "modes": (4, 4)}
    cases = {
        "LNO": (ODE, lfno.LNO(1, 1), {"direct": Direct(lfno.LNO(1, 1), 4, (16,))}),
        "LFNO": (
            ODE,
            lfno.LFNO(1, 1),
            {
                "four direct layers": Direct(lfno.LNO(1, 1, layers=4), 4, (16,)),
                "transient terms only": Direct(lfno.LFNO(1, 1), 4, (16,)),
            },
        ),
        "LNO on fields": (
            PDE,
            lfno.LNO(1, 1, **fields),
            {"direct": Direct(lfno.LNO(1, 1, **fields), 16, (4, 4))},
        ),
    }
    for name, (shape, ours, baselines) in cases.items():
        _compare(name, "step", ours, baselines, _signal(shape, device))


def fno(device: torch.device) -> None:
    """FNO against the `neuraloperator` package's, with the same layers and weights."""
    for name, ours, peer, signal in _twins(device):
        for use in USES:
            _compare(name, use, ours, {"eager": peer}, signal)
    peer = neuraloperator_twin(lfno.FNO(1, 1), ODE[1:]).to(device)
    _compare("LFNO", "one sample", lfno.LFNO(1, 1), {"eager FNO": peer}, _signal(ODE, device))


def compiled(device: torch.device) -> None:
    """The same, with `neuraloperator` under `torch.compile`."""
    for name, ours, peer, signal in _twins(device):
        for use in USES:
            torch.compiler.reset()
            _compare(name, use, ours, {"compiled": _compiled(peer, device)}, signal)


def _twins(device: torch.device) -> Iterator[tuple[str, nn.Module, nn.Module, Tensor]]:
    for shape, width, modes in _FNOS:
        ours, signal = lfno.FNO(1, 1, width=width, modes=modes), _signal(shape, device)
        peer = neuraloperator_twin(ours, shape[1:]).to(device)
        with torch.no_grad():
            torch.testing.assert_close(ours.to(device)(signal), peer(signal), atol=1e-3, rtol=1e-3)
        yield f"FNO, width {width}, modes {modes}", ours, peer, signal


def sizes(device: torch.device) -> None:
    """A step of every operator at other sizes, against its plain torch definition."""
    cases = [
        ((32, 256), 64),
        ((16, 1001), 16),
        ((2, 65536), 4),
        ((8, 33, 65), 16),
        ((2, 17, 24, 24), 8),
    ]
    for kind in (lfno.FNO, lfno.LNO, lfno.LFNO, lfno.GatedLFNO, lfno.BasisOperator):
        for shape, width in cases:
            ours = kind(1, 1, width=width, modes=(4,) * (len(shape) - 1))
            plain = {"plain": _Plain(copy.deepcopy(ours))}
            _compare(f"{kind.__name__}, width {width}", "step", ours, plain, _signal(shape, device))
    marching = {lfno.Picard: [(32, 256), (16, 1001), (2, 65536)], lfno.FieldPicard: [(8, 50, 25)]}
    for kind, shapes in marching.items():
        for shape in shapes:
            for use, job in USES.items():
                signal = 0.1 * _signal(shape, device)
                compare(_label(kind.__name__, use, signal), job(kind(1, 1).to(device), signal), {})


class _Plain(nn.Module):
    def __init__(self, operator: nn.Module) -> None:
        super().__init__()
        self.operator = operator

    def forward(self, signal: Tensor) -> Tensor:
        with lfno.plain_definitions():
            return self.operator(signal)


def _signal(shape: Shape, device: torch.device) -> Tensor:
    return torch.randn(shape[0], 1, *shape[1:], device=device)


def _compiled(module: nn.Module, device: torch.device) -> nn.Module:
    mode = "reduce-overhead" if device.type == "cuda" else None
    return torch.compile(copy.deepcopy(module), dynamic=False, mode=mode)


def _label(name: str, use: str, signal: Tensor) -> str:
    return f"{name}, {' x '.join(map(str, signal[:, 0].shape))}, {use}"


def _compare(
    name: str, use: str, ours: nn.Module, baselines: dict[str, nn.Module], signal: Tensor
) -> None:
    """On a GPU ours runs as `--config gpu` runs it, in a CUDA graph."""
    job, device, floor = USES[use], signal.device, None
    if signal.is_cpu:
        floor = count_operations(job(copy.deepcopy(ours), signal)) / _peak_rate()
    else:
        ours, name = _compiled(ours.to(device), device), f"{name} in a CUDA graph"
    others = {label: job(module.to(device), signal) for label, module in baselines.items()}
    compare(_label(name, use, signal), job(ours, signal), others, floor)


@cache
def _peak_rate() -> float:
    """Return the multiply-accumulates a second of all threads, on matrices in the first cache."""
    shape, repeats = (16, 32, 128), 5000

    @kernel()
    def multiply(rows: int, inner: int, columns: int) -> None:
        out, left, right = tile(rows, columns), tile(rows, inner), tile(inner, columns)
        for _ in range(repeats):
            product(out, left, right, True)

    multiply(*shape)
    rate = (
        torch.get_num_threads() * repeats * math.prod(shape) / medians(lambda: multiply(*shape))[0]
    )
    print(f"A floor is the plain definition's multiply-accumulates at {rate:.2g} a second.")
    return rate

"""A field operator's errors on a batch, and their Gauss-Newton normal equations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from lfno.data import INPUTS, Trajectories, bridge_gaps
from lfno.inference.surrogate import Surrogate
from lfno.operators.field_picard import FieldPicard
from lfno.training.metrics import loss_scale

_LOST = 5.0  # The misfit, in deviations of the response, that a blown-up simulation counts as.
_MOST_ROWS = 2**15  # Of one sample's values, at most so many are fitted.
_BLOCK = 2**23  # Values simulated at a time.
_NUDGE, _EXACT = 1e-6, 1e-12


@dataclass
class Work:
    """Counts the work of simulating, in about seconds on two cores, so that a budget repeats."""

    done: float = 0.0


@dataclass(frozen=True)
class FieldProblem:
    """A batch on the unit scale, in float64."""

    signal: Tensor
    initial: Tensor | None
    target: Tensor
    """Its gaps are bridged, so that the boundary and the start can be read from it."""
    weights: Tensor
    """Shaped like `target`: zero where it does not count, and else one over `loss_scale`."""
    spacing: tuple[float, ...]
    work: Work = field(default_factory=Work)

    @classmethod
    def of(
        cls, surrogate: Surrogate, batch: Trajectories, spacing: tuple[float, ...]
    ) -> "FieldProblem":
        """Lay a batch out."""
        batch = batch.map(lambda x: x.double() if x.is_floating_point() else x)
        signal, apart = surrogate.encode(batch.tensors(INPUTS), batch.response.shape[2:])
        scale = loss_scale(surrogate, batch).view(-1, *[1] * (batch.response.ndim - 1))
        weights = batch.counted / scale
        target = bridge_gaps(surrogate.normalisers["response"].encode(batch.response))
        return cls(signal, apart.get("initial"), target, weights, spacing)

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, samples: Any) -> "FieldProblem":
        initial = None if self.initial is None else self.initial[samples]
        changed = {name: getattr(self, name)[samples] for name in ("signal", "target", "weights")}
        return replace(self, initial=initial, **changed)

    def until(self, steps: int) -> "FieldProblem":
        """Keep each sample's first steps."""
        names = "signal", "target", "weights"
        return replace(self, **{name: getattr(self, name)[:, :, :steps] for name in names})

    def simulate(self, operator: FieldPicard) -> "FieldSimulation":
        """Solve every sample."""
        return FieldSimulation(self, operator, self.misfit(operator))

    @torch.no_grad()
    def misfit(self, operator: FieldPicard, **settings: Any) -> Tensor:
        """Return the weighted misfit, with some of the operator's attributes replaced."""
        with _replaced(operator, {"halvings": 3} | settings):
            response, windows = operator.solve(self.signal, self.spacing, self.initial)
        nodes = (
            response.shape[: -self.target.ndim + 1].numel()
            * windows.spectrum.rates.shape[-2:].numel()
        )
        terms = len(operator.reaction.terms) + 4 * operator.reaction.gains.shape[-1]
        per_layer = 2e-4 + 4e-9 * nodes * (
            6 + terms / operator.species + windows.basis.shape[0] / 8
        )
        self.work.done += (
            sum(windows.depths) + 2 * len(windows.depths)
        ) * per_layer + 6e-9 * response.numel()
        return (
            response.sub_(self.target).nan_to_num_(_LOST).clamp_(-_LOST, _LOST).mul_(self.weights)
        )


class FieldSimulation:
    """The result of one solve. The loss is the mean of its samples' relative `errors`."""

    def __init__(self, problem: FieldProblem, operator: FieldPicard, misfit: Tensor) -> None:
        self.problem, self.operator, self.misfit = problem, operator, misfit
        self.residuals = _thinned(misfit.flatten(1))
        self.errors = self.residuals.norm(dim=1)
        self.loss = float(self.errors.mean())

    def systematic_error(self) -> float:
        """Return the mean error less its white noise, which neighbouring times do not share."""
        shared = (self.misfit[:, :, 1:] * self.misfit[:, :, :-1]).flatten(1).sum(1)
        chance = 3 * self.misfit.flatten(1).square().sum(1) / self.misfit[0].numel() ** 0.5
        return float((shared.clamp(min=0) + chance).sqrt().mean())

    def linearise(self) -> tuple[Tensor, Callable[["FieldSimulation"], Tensor]]:
        """Return JᵀJ, and the map from a simulation to Jᵀr, as means over the samples.

        Reweighting each sample by its error makes these the normal equations of the mean error.
        """
        emphasis = (len(self.errors) * self.errors.clamp(min=_EXACT)).rsqrt()[:, None]
        learned = torch.cat([mask.flatten() for mask in self.operator.learned().values()])
        count = max(1, _BLOCK // (self.misfit[0].numel() * int(learned.sum())))
        blocks = (self.problem[at : at + count] for at in range(0, len(self.problem), count))
        rows = torch.cat([_derivatives(block, self.operator) for block in blocks], dim=1)
        rows = rows.mul_(emphasis).flatten(1)
        place = torch.eye(len(learned)).to(rows)[:, learned]

        def pull_back(other: FieldSimulation) -> Tensor:
            return (place @ (rows @ (other.residuals * emphasis).flatten())).cpu()

        return (place @ (rows @ rows.T) @ place.T).cpu(), pull_back


def _derivatives(problem: FieldProblem, operator: FieldPicard) -> Tensor:
    """Return (learned weight, sample, row), by differences between copies solved as one batch.

    The copies share every depth and halving, so a loose residual does not roughen the difference.
    """
    weights, masks = dict(operator.named_parameters()), operator.learned()
    places = [(name, tuple(at)) for name in masks for at in masks[name].nonzero().tolist()]
    batched = [place for place in places if place[0] != "robin"]
    copies = {
        name: x.data.repeat(len(batched) + 1, 1, *[1] * x.ndim)
        for name, x in weights.items()
        if name != "robin"
    }
    for copy, (name, at) in enumerate(batched, start=1):
        copies[name][copy, 0][at] += _NUDGE
    misfits = problem.misfit(operator, residual=max(operator.residual, 1e-4), **copies)
    rows = _thinned(misfits.flatten(2))
    derivatives = dict(zip(batched, (rows[1:] - rows[0]) / _NUDGE, strict=True))
    for name, at in set(places) - set(batched):  # These change the basis, which a batch shares.
        nudged = weights[name].data.clone()
        nudged[at] += 1e-4
        pair = (
            problem.misfit(operator, residual=1e-10, robin=x) for x in (nudged, weights[name].data)
        )
        derivatives[name, at] = _thinned(torch.sub(*pair).flatten(1)) / 1e-4
    return torch.stack([derivatives[place] for place in places])


def _thinned(rows: Tensor) -> Tensor:
    """Keep a fixed random part of the last axis, scaled to the whole's norm."""
    if (count := rows.shape[-1]) <= _MOST_ROWS:
        return rows
    kept = torch.randint(count, (_MOST_ROWS,), generator=torch.Generator().manual_seed(0))
    return rows[..., kept.sort().values.to(rows.device)] * (count / _MOST_ROWS) ** 0.5


@contextmanager
def _replaced(operator: FieldPicard, settings: dict[str, Any]) -> Iterator[None]:
    """Set options, and weights' values, for a while."""
    weights = dict(operator.named_parameters())
    targets = [
        (weights[name], "data") if name in weights else (operator, name) for name in settings
    ]
    before = [getattr(*target) for target in targets]
    try:
        for (owner, name), value in zip(targets, settings.values(), strict=True):
            setattr(owner, name, value)
        yield
    finally:
        for (owner, name), value in zip(targets, before, strict=True):
            setattr(owner, name, value)

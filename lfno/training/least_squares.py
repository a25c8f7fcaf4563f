"""A Picard operator's errors on a batch, and their Gauss-Newton normal equations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from lfno.core.cpu.marching import march_sensitivities
from lfno.core.dispatch import as_array
from lfno.core.fixed_point import kernel_model, run_kernel
from lfno.core.interpolation import stage_inputs
from lfno.core.state_space import etd_tableau
from lfno.data import INPUTS, Trajectories
from lfno.inference.surrogate import Surrogate
from lfno.operators.picard import Picard
from lfno.training.metrics import loss_scale

BLOWN_UP = 10.0  # A misfit, in deviations of the response.
_BLOCK = 2**20  # Entries in a block of the Jacobian, or a sample's for each thread if that is more.
_KEPT = 2**25  # A Jacobian up to this size is kept between uses; a larger one is computed again.
_EXACT = 1e-12  # Errors are reweighted as if no smaller than this.


@dataclass(frozen=True)
class LeastSquares:
    """A batch on the unit scale, in float64 on the CPU, laid out for the marching kernels."""

    drive: Tensor
    """(sample, step, 3, input)"""
    initial: Tensor
    """(sample, channel), with a last channel of ones."""
    target: Tensor
    """(sample, step, output)"""
    counted: Tensor
    """(sample, step, output): true where the target counts."""
    weights: Tensor
    """(sample, step): zero where masked, and scaled to make a sample's error relative."""
    lengths: Tensor
    """(sample,): the steps that count."""
    step: float

    @classmethod
    def of(
        cls, surrogate: Surrogate, batch: Trajectories, step: float, stride: int = 1
    ) -> "LeastSquares":
        """Lay a batch out. With an even `stride`, the stage inputs are samples of the data."""
        operator = cast(Picard, surrogate.operator)
        substeps = operator.substeps(step) if stride == 1 else 1
        batch = batch.map(lambda x: x.cpu().double() if x.is_floating_point() else x.cpu())
        signal, apart = surrogate.encode(batch.tensors(INPUTS), (batch.response.shape[2],))
        signal, batch = signal.double(), batch.in_time(slice(None, None, stride))
        if stride == 1:
            drive = stage_inputs(signal, operator.interpolation, substeps)
        else:
            times = stride * torch.arange(batch.response.shape[2])[
                :, None
            ] + stride // 2 * torch.arange(3)
            drive = signal.mT[:, times.clamp(max=signal.shape[2] - 1)]
        encoded = surrogate.normalisers["response"].encode(batch.response)
        target = drive.new_zeros(*drive.shape[:2], batch.response.shape[1])
        counted = torch.zeros_like(target, dtype=torch.bool)
        target[:, ::substeps], counted[:, ::substeps] = batch.masked(encoded).mT, batch.counted.mT
        weights = counted.any(2) / loss_scale(surrogate, batch)[:, None]
        lengths = ((weights > 0) * torch.arange(1, weights.shape[1] + 1)).amax(1)
        initial = torch.cat(
            [*(x.double() for x in apart.values()), drive.new_ones(len(batch), 1)], dim=1
        )
        step *= stride / substeps
        return cls(drive.contiguous(), initial, target, counted, weights, lengths, step)

    def __getitem__(self, samples: Tensor) -> "LeastSquares":
        names = "drive", "initial", "target", "counted", "weights", "lengths"
        return replace(self, **{name: getattr(self, name)[samples] for name in names})

    def until(self, lengths: Tensor) -> "LeastSquares":
        """Count only each sample's first steps."""
        lengths = torch.minimum(lengths, self.lengths)
        kept = torch.arange(steps := int(lengths.max())) < lengths[:, None]
        drive, target = self.drive[:, :steps].contiguous(), self.target[:, :steps]
        return replace(
            self,
            drive=drive,
            target=target,
            counted=self.counted[:, :steps],
            weights=self.weights[:, :steps] * kept,
            lengths=lengths,
        )

    def before_blow_up(self, operator: Picard) -> "LeastSquares":
        """Count each sample only for as long as this operator's simulation of it is of any use."""
        return self.until(self.simulate(operator).steps_within(BLOWN_UP).clamp(min=2))

    @torch.no_grad()
    def simulate(self, operator: Picard) -> "Simulation":
        """March every sample."""
        model = operator.state_space(on_cpu=True)
        arrays = kernel_model(model, etd_tableau(model.linear, self.step))
        states, outputs = run_kernel(
            arrays, self.initial @ operator.start.cpu().double().T, self.drive, self.lengths
        )
        return Simulation(
            self, operator, arrays, states, outputs.sub_(self.target).mul_(self.counted)
        )


class Simulation:
    """The result of one march. The loss is the mean of its samples' relative `errors`."""

    def __init__(
        self, problem: LeastSquares, operator: Picard, arrays: tuple, states: Tensor, misfit: Tensor
    ) -> None:
        self.problem, self.operator, self.arrays, self.states, self.misfit = (
            problem,
            operator,
            arrays,
            states,
            misfit,
        )
        self.residuals = misfit * problem.weights[..., None]
        self.errors = self.residuals.flatten(1).norm(dim=1).nan_to_num(torch.inf, torch.inf)
        self.loss = float(self.errors.mean())

    def steps_within(self, misfit: float) -> Tensor:
        """Return, for each sample, the number of steps before a larger misfit."""
        beyond = ~(self.misfit.abs().amax(2) * (self.problem.weights > 0) <= misfit)
        return torch.minimum((beyond.cumsum(1) == 0).sum(1), self.problem.lengths)

    def linearise(self) -> tuple[Tensor, Callable[["Simulation"], Tensor]]:
        """Return JᵀJ, and the map from a simulation to Jᵀr, as means over the samples.

        Reweighting each sample by its error makes these the normal equations of the mean error.
        """
        emphasis = (len(self.errors) * self.errors.clamp(min=_EXACT)).rsqrt()[:, None]
        counted = torch.arange(self.misfit.shape[1]) < self.problem.lengths[:, None]
        unit = self.operator.weight_scales()
        size = len(unit)
        blocks = partial(self._jacobian_blocks, self.problem.weights * emphasis, size)
        kept = list(blocks()) if self.misfit.numel() * size <= _KEPT else None

        def pull_back(other: Simulation) -> Tensor:
            residuals = other.residuals * emphasis[..., None]
            return unit * sum(
                residuals[at][counted[at]].flatten() @ block for at, block in kept or blocks()
            )

        return unit[:, None] * unit * sum(
            block.T @ block for _, block in kept or blocks()
        ), pull_back

    def _jacobian_blocks(self, weights: Tensor, size: int) -> Iterator[tuple[slice, Tensor]]:
        problem = self.problem
        count = max(torch.get_num_threads(), _BLOCK // (self.misfit[0].numel() * size))
        for first in range(0, len(weights), count):
            at = slice(first, first + count)
            rows = torch.nn.functional.pad(problem.lengths[at].cumsum(0), (1, 0))
            block = weights.new_empty(int(rows[-1]), self.misfit.shape[2], size)
            given = (
                as_array(x[at]) for x in (problem.drive, self.states, problem.initial, weights)
            )
            march_sensitivities(self.arrays, *given, rows.numpy(), block.numpy())
            marched = torch.arange(weights.shape[1]) < problem.lengths[at, None]
            if block.shape[1] > 1:  # The kernel's weights are shared by a step's outputs.
                block[~problem.counted[at][marched]] = 0
            yield at, block.flatten(0, 1)

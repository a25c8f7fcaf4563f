"""Two routes to z = exp(At) z₀ + ∫ exp(A(t - τ)) N(z, f)(τ) dτ: iterate it, or march through it."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfno.core.dispatch import as_array, tuned_path
from lfno.dynamics import marching
from lfno.dynamics.state_space import StateSpace, etd_tableau
from lfno.dynamics.step import Stepper
from lfno.dynamics.tableau import tableau as compiled_tableau

_BLOCK = 2**13  # Steps differentiated at a time, so that the temporaries stay in cache.


def iterate(
    model: StateSpace, start: Tensor, drive: Tensor, step: float, iterations: int
) -> tuple[Tensor, Tensor]:
    """Return the states and outputs after some Picard iterations, as (batch, time, channel).

    The integral over each step is the march's own, so the march is the exact limit.
    """
    tableau = etd_tableau(model.linear, step)
    transition = tableau[-1, :, :, 0]
    sources = start.new_zeros(len(start), drive.shape[1] - 1, start.shape[1])
    states = _propagate(transition, start, sources)
    for _ in range(iterations):
        before = states[:, :-1]
        sources = model.advance(tableau, before, drive[:, :-1]) - before @ transition.T
        states = _propagate(transition, start, sources)
    return states, model.observe(states, drive[:, :, 0])


def _propagate(transition: Tensor, start: Tensor, sources: Tensor) -> Tensor:
    """Solve z[k + 1] = transition z[k] + sources[k] at all times at once, by recursive doubling."""
    states, shift = torch.cat([start[:, None], sources], dim=1), 1
    while shift < states.shape[1]:
        carried = states[:, shift:] + states[:, :-shift] @ transition.T
        states = torch.cat([states[:, :shift], carried], dim=1)
        transition, shift = transition @ transition, 2 * shift
    return states


def march(model: StateSpace, start: Tensor, drive: Tensor, step: float) -> tuple[Tensor, Tensor]:
    """Return the states and outputs of the limit, as (batch, time, channel).

    All tensors are float64 on the CPU, and `drive` is as `stage_inputs` gives it.
    """
    if tuned_path(drive) and not torch.is_grad_enabled():
        return _run_kernel(stepper(model, step), start, drive)
    tableau = etd_tableau(model.linear, step)
    if tuned_path(drive):
        states = _March.apply(start, drive, tableau, model.dynamics, model.hidden, model, step)
    else:
        steps = [start]
        for stage_inputs in drive.unbind(1)[:-1]:
            steps.append(model.advance(tableau, steps[-1], stage_inputs))
        states = torch.stack(steps, dim=1)
    return states, model.observe(states, drive[:, :, 0])


def stepper(model: StateSpace, step: float) -> Stepper:
    """Lay a model on the CPU out for the kernels."""
    weights = list(map(as_array, model[:-1]))
    tableau = compiled_tableau(weights[0][:, : len(model.dynamics)], step)
    return Stepper.of(weights, model.units, tableau)


def _run_kernel(model: Stepper, start: Tensor, drive: Tensor) -> tuple[Tensor, Tensor]:
    states, outputs = marching.march(model, as_array(start), as_array(drive))
    return torch.from_numpy(states), torch.from_numpy(outputs)


class _March(torch.autograd.Function):
    """Only the adjoint's recurrence is serial. Given it, torch takes many steps at once."""

    @staticmethod
    def forward(
        ctx: Any,
        start: Tensor,
        drive: Tensor,
        tableau: Tensor,
        dynamics: Tensor,
        hidden: Tensor,
        model: StateSpace,
        step: float,
    ) -> Tensor:
        ctx.model, ctx.stepper = model, stepper(model, step)
        states, _ = _run_kernel(ctx.stepper, start, drive)
        ctx.save_for_backward(states, drive, tableau, dynamics, hidden)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, drive, tableau, dynamics, hidden = (x.detach() for x in ctx.saved_tensors)
        model = ctx.model._replace(dynamics=dynamics, hidden=hidden)
        adjoint = gradient.clone(memory_format=torch.contiguous_format)
        marching.march_adjoint(ctx.stepper, as_array(drive), as_array(states), adjoint.numpy())
        leaves = [x.requires_grad_() for x in (tableau, model.dynamics, model.hidden)]
        totals, for_drive = list(map(torch.zeros_like, leaves)), torch.zeros_like(drive)
        steps, count = states.shape[1] - 1, max(1, _BLOCK // max(len(states), 1))
        for first in range(0, steps, count):
            times = slice(first, min(first + count, steps))
            with torch.enable_grad():
                inputs = drive[:, times].requires_grad_()
                advanced = model.advance(tableau, states[:, times], inputs)
            for_drive[:, times], *parts = torch.autograd.grad(
                advanced, [inputs, *leaves], adjoint[:, 1:][:, times], materialize_grads=True
            )
            totals = list(map(torch.add, totals, parts))
        return adjoint[:, 0], for_drive, *totals, None, None

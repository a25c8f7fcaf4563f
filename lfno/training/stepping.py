"""Training an operator to step: whether the data allows it, and the short rollouts it learns on."""

import math

import torch
from torch import Tensor

from lfno.data import DataSpec, Samples, Stepping, Trajectories, bridge_gaps
from lfno.inference.blueprint import Blueprint
from lfno.inference.normaliser import Normaliser
from lfno.inference.surrogate import Surrogate

MEASURED = 2**20
"""Values of the training split that its form is measured on."""
_SAME = 1e-3  # Frames that differ by less than this share of one step's change are the same.
_POINTS, _MOST_STARTS = 2**10, 64  # A sample gives rollouts of about so many points in each frame.
_NOISE = 0.02  # On the frames that start a rollout, as a share of what the drift leaves.


def steppings_of(spec: DataSpec, train: Trajectories) -> list[Stepping]:
    """Return the ways to step some data: from all the frames that start it, and from the last.

    A history makes a smooth flow far easier to predict, but lets errors grow in a chaotic one.
    """
    outputs = spec.channels("response")
    if train.initial is None or not spec.has_time or spec.channels("initial") < outputs:
        return []
    normaliser, response = Normaliser(spec.statistics["response"]), train.response

    def size(differences: Tensor) -> float:
        return float(normaliser.scale(differences).square().nanmean().sqrt())

    def gap(frames: int) -> float:
        """Return how far the response starts from the last of so many frames."""
        return size(response[:, :, :1] - _frames(spec, train, frames)[:, :, -1:])

    # A history may also come as channels, with no axis of its own.
    frames = spec.history or min(1, spec.channels("initial") // outputs, key=gap)
    repeats = gap(frames) <= _SAME * size(response.diff(dim=2))
    if train.forcing is not None and not repeats:  # The forcing of the first step is unknown.
        return []
    return [Stepping(frames, repeats, used) for used in dict.fromkeys((frames, 1))]


def stepped(blueprint: Blueprint, spec: DataSpec, samples: Samples) -> Surrogate:
    """Return an untrained surrogate for a `spec` that has its `stepping`."""
    surrogate = Surrogate(blueprint, spec)
    assert spec.stepping
    encode, train = surrogate.normalisers["response"].encode, samples.spread(MEASURED)
    if envelope := surrogate.operator.envelope:  # No training frame may lie outside it.
        for block in samples.blocks():
            envelope.fit(encode(_timeline(spec, block)))
    timeline = encode(_timeline(spec, train))
    counts = train.counted[:, :, spec.stepping.repeats :].transpose(1, 2).flatten(2).any(2)
    windows = timeline.unfold(2, spec.stepping.frames + 1, 1).transpose(1, 2)[counts].movedim(-1, 2)
    surrogate.operator.measure(windows[:, :, -1 - spec.stepping.used : -1], windows[:, :, -1:])
    return surrogate


def short_rollouts(
    surrogate: Surrogate, batch: Trajectories, steps: int, seed: int
) -> Trajectories:
    """Cut trajectories into a few of `steps` steps, which start from their own frames, with noise.

    The noise teaches the operator to damp its own errors, as in "Learned Coarse Models for
    Efficient Turbulence Simulation". Every sample gets the same starts and the same noise, so the
    way in which ranks share a batch changes nothing.
    """
    spec, stepper = surrogate.spec, surrogate.operator
    assert spec.stepping
    frames, repeats = spec.stepping.frames, int(spec.stepping.repeats)
    available = batch.response.shape[2] - repeats
    steps, random = min(steps, available), torch.Generator().manual_seed(seed)
    count = min(max(_POINTS // math.prod(spec.shape[1:]), 1), _MOST_STARTS)
    starts = torch.randperm(available - steps + 1, generator=random)[:count, None]

    def cut(values: Tensor, length: int, axis: int = 2) -> Tensor:
        times = (starts + torch.arange(length)).to(values.device)
        pieces = values.index_select(axis, times.flatten()).unflatten(axis, times.shape)
        return pieces.movedim(axis, 1).flatten(0, 1)

    opening, following = cut(_timeline(spec, batch), frames + 1).split([frames, 1], dim=2)
    noise = torch.randn(len(starts), *opening.shape[1:], generator=random).to(opening)
    noise = noise.repeat(len(batch), *[1] * (noise.ndim - 1))
    level = _NOISE * (stepper.remainder / stepper.change).to(opening)
    opening = opening + level * _scaled(noise, following - opening[:, :, -1:])

    constants = {
        role: values.repeat_interleave(len(starts), dim=0)
        for role, values in batch.tensors(("initial", "parameters")).items()
    }
    initial = _channels(spec, constants["initial"])
    initial[:, : opening.shape[1] * frames] = opening.flatten(1, 2)
    length = steps + repeats
    mask = batch.mask
    if mask is None:
        mask = opening.new_ones(len(batch), available + repeats, dtype=torch.bool)
    return Trajectories(
        response=cut(batch.response, length),
        forcing=None if batch.forcing is None else cut(batch.forcing, length),
        initial=initial.view(constants["initial"].shape),
        parameters=constants.get("parameters"),
        mask=cut(mask, length, axis=1) & (torch.arange(length, device=mask.device) >= repeats),
        share=batch.share,
    )


def _timeline(spec: DataSpec, data: Trajectories) -> Tensor:
    """Return every frame once, from the first of the initial state's on, with no gaps."""
    assert spec.stepping
    given = _frames(spec, data, spec.stepping.frames).to(data.response.dtype)
    return bridge_gaps(torch.cat([given, data.response[:, :, spec.stepping.repeats :]], dim=2))


def _channels(spec: DataSpec, initial: Tensor) -> Tensor:
    """Lay any history out as channels."""
    return initial.flatten(1, 2) if spec.history else initial


def _frames(spec: DataSpec, data: Trajectories, count: int) -> Tensor:
    """Return the initial state's first channels as (sample, output, frame, *space)."""
    channels = _channels(spec, data.tensors()["initial"])
    return channels[:, : spec.channels("response") * count].unflatten(1, (-1, count))


def _scaled(noise: Tensor, change: Tensor) -> Tensor:
    """Give noise the size of a change. On a field it keeps the mean, which may be conserved."""
    if space := tuple(range(3, noise.ndim)):
        size = change.square().mean(space, keepdim=True).sqrt()
        return size * (noise - noise.mean(space, keepdim=True))
    return change * noise

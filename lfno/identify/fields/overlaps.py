"""Samples that are windows of one trajectory, and so hold the same noise several times over."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lfno.data import Trajectories

Chain = dict[int, int]
"""The windows of one trajectory, each with the frame of that trajectory at which it starts."""


def thinned(samples: Trajectories) -> Trajectories:
    """Keep windows that share at most a frame."""
    kept, steps = [], samples.response.shape[2]
    for chain in _chains(samples):
        free_from = 0
        for window, start in chain.items():
            if start >= free_from:
                kept.append(window)
                free_from = start + steps - 1
    return samples if len(kept) == len(samples) else samples[kept]


def joined(samples: Trajectories) -> Trajectories:
    """Put each trajectory together again. Shorter ones repeat their last frame, which is masked."""
    chains, steps = _chains(samples), samples.response.shape[2]
    if len(chains) == len(samples):
        return samples
    sources = []
    for chain in chains:
        own: list[tuple[int, int]] = []
        for window, start in chain.items():
            own += [(window, frame) for frame in range(len(own) - start, steps)]
        sources.append(own)
    lengths = torch.tensor([len(own) for own in sources])
    longest = int(lengths.max())
    padded = torch.tensor([own + own[-1:] * (longest - len(own)) for own in sources])
    windows, frames = padded.unbind(-1)
    mask = torch.arange(longest) < lengths[:, None]
    if samples.mask is not None:
        mask &= samples.mask[windows, frames]
    series = samples.tensors(("response", "forcing")).items()
    whole: dict[str, Any] = {role: x[windows, :, frames].movedim(1, 2) for role, x in series}
    return replace(samples[windows[:, 0]], mask=mask, **whole)


def _chains(samples: Trajectories) -> list[Chain]:
    chains: list[Chain] = [{0: 0}]
    for window in range(1, len(samples)):
        lag = _lag(samples[window - 1 : window + 1])
        if lag is None:
            chains.append({window: 0})
        else:
            chains[-1][window] = chains[-1][window - 1] + lag
    return chains


def _lag(pair: Trajectories) -> int | None:
    """Return the frame of one sample from which the next repeats it exactly, if there is one."""
    if pair.parameters is not None and not _same(*pair.parameters).all():
        return None
    earlier, later = pair.response
    if not later[:, 0].nan_to_num().std() > 0:  # Any experiment may start from an even field.
        return None
    like_the_first = _same(earlier, later[:, :1]).transpose(0, 1).flatten(1).all(1)
    series = pair.tensors(("response", "forcing")).values()
    for lag in like_the_first.nonzero()[:, 0].tolist():
        if all(_same(x[0, :, lag:], x[1, :, : x.shape[2] - lag]).all() for x in series):
            return lag
    return None


def _same(one: Tensor, other: Tensor) -> Tensor:
    return (one == other) | (one.isnan() & other.isnan())

"""Batches cut straight from the samples, with no per-sample collation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from lfno.data import Samples, Trajectories


@dataclass
class Loader:
    """Yields one rank's shard of each batch.

    The order depends on `seed` and the epoch alone, so a resumed fit, or one on more devices,
    sees the same batches. With no seed the samples come in order.
    """

    data: Samples
    batch_size: int
    seed: int | None = None
    batches: int | None = None
    """Full batches in an epoch, which then runs across passes. By default it is one pass."""
    rank: int = 0
    ranks: int = 1
    epoch: int = 0
    batch_sampler = None  # Lightning looks for one on anything that has a `sampler`.

    @property
    def sampler(self) -> "Loader":
        """Lightning announces each epoch to `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch that the next iteration yields."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.batches or -(-len(self.data) // self.batch_size)

    def __iter__(self) -> Iterator[Trajectories]:
        size = min(self.batch_size, len(self.data))
        order = torch.from_numpy(
            self._order(self.batches * size if self.batches else len(self.data))
        )
        if isinstance(self.data, Trajectories):
            order = order.to(self.data.response.device)
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            shard = batch[self.rank :: self.ranks]
            # A rank left with nothing still takes part, on a sample that weighs nothing.
            samples = self._take(shard if len(shard) else batch[:1])
            yield replace(samples, share=len(shard) * self.ranks / len(batch))

    def _take(self, samples: torch.Tensor) -> Trajectories:
        if isinstance(self.data, Trajectories):  # Several times faster than indexing.
            return self.data.map(lambda tensor: tensor.index_select(0, samples))
        return self.data[samples]

    def _order(self, count: int) -> np.ndarray:
        if self.seed is None:
            return np.arange(count)
        total = len(self.data)
        first, offset = divmod(self.epoch * count, total)
        passes = range(first, first + (offset + count - 1) // total + 1)
        shuffles = [
            np.random.default_rng([self.seed, index]).permutation(total) for index in passes
        ]
        return np.concatenate(shuffles)[offset : offset + count]

"""What every data module shares: splitting, batching, and the facts that a model needs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from datamodules.loader import Loader
from lfno.core.grid import check_at_least
from lfno.data import DataSpec, Samples, Score, Trajectories
from lfno.errors import InputError

_COARSE = 1024  # Points in a frame, up to which a larger batch costs little more.


@dataclass
class Splits:
    """A data set, ready to train on."""

    train: Samples
    validation: Samples
    test: Samples
    spacing: tuple[float, ...]
    names: dict[str, list[str]] = field(default_factory=dict)
    warm_up: int | None = None
    """For windows of continuous records, the steps at the start of each that do not count."""
    more_tests: dict[str, Samples] = field(default_factory=dict)
    """Further test sets, which are reported by name."""
    records: list[Trajectories] = field(default_factory=list)
    """The training part of each continuous record with no space axis: uncut, and in float64."""
    periodic: bool = False
    """Whether each of `records` is one period of a steady state."""
    spacings: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """For those of `more_tests` that lie on another grid, its spacing."""
    units: dict[str, list[str | None]] = field(default_factory=dict)
    """By role and channel, and under "axes" for time and space. Empty if none is known."""
    wild: dict[str, float] = field(default_factory=dict)
    """As in `DataSpec`."""

    def spacing_of(self, test: str) -> tuple[float, ...]:
        """Return the spacing of one of `more_tests`."""
        return self.spacings.get(test, self.spacing)


def tags_for(space: Sequence[int], *, records: bool, states: bool, steady: bool) -> set[str]:
    """Name a kind of data: is it cut into windows, does it start from a state, has it no time?"""
    kinds = {
        "fields": len(space) > 0,
        "lines": len(space) == 1,
        "coarse": len(space) > 0 and math.prod(space) <= _COARSE,
        "records": records,
        "states": states,
        "steady": steady,
    }
    return {tag for tag, holds in kinds.items() if holds}


class TrajectoryData(LightningDataModule, ABC):
    """Trajectories, in batches. A subclass says how to `load` them.

    Args:
        batch_size: Samples in one training step, over all devices together.
        batches_per_epoch: Steps between validations. By default an epoch is one pass.
        validation_share: Share of the samples held out for validation.
        test_share: Share of the samples held out for testing. With 1, `lfno test` scores them all.
        folds: Use K-fold splits: one fold tests, the next validates, and the rest train.
        fold: The fold that tests, from 0.
        seed: Seeds the split and any simulation, apart from `--seed_everything`.
        resident: Keep the training split on the trainer's device, and cut the batches there.
        score: The error that training, the search and the choice of checkpoint lower: `nrmse`, or
            `rel_l2` as in the papers. By default `nrmse`, and `rel_l2` for simulated equations.
    """

    default_score: Score = "nrmse"
    narrow = False
    """Whether training batches may be in float32. A model sets this."""
    model_spec: DataSpec | None = None
    """The data of a fitted model that is to be tested. Files are converted to its units."""

    def __init__(
        self,
        *,
        batch_size: int = 64,
        batches_per_epoch: int | None = None,
        validation_share: float = 0.1,
        test_share: float = 0.1,
        folds: int | None = None,
        fold: int = 0,
        seed: int = 0,
        resident: bool = False,
        score: Score | None = None,
    ) -> None:
        super().__init__()
        check_at_least(1, batch_size=batch_size)
        check_at_least(0, seed=seed)
        if batches_per_epoch is not None:
            check_at_least(1, batches_per_epoch=batches_per_epoch)
        if (
            test_share != 1
            and min(validation_share, test_share, 1 - validation_share - test_share) <= 0
        ):
            raise InputError(
                "`validation_share` and `test_share` must be positive, and sum to less than 1."
            )
        if (folds is not None and folds < 3) or not 0 <= fold < (folds or 1):
            raise InputError(
                f"K-fold needs `folds` of at least 3 and `fold` below it; got {folds} and {fold}."
            )
        self.batch_size, self.batches_per_epoch = batch_size, batches_per_epoch
        self.validation_share, self.test_share = validation_share, test_share
        self.folds, self.fold, self.seed = folds, fold, seed
        self.resident, self._score = resident, score

    @abstractmethod
    def load(self) -> Splits:
        """Read or simulate the data."""

    @cached_property
    def splits(self) -> Splits:
        """The data, loaded on first use."""
        return self.load()

    @cached_property
    def spec(self) -> DataSpec:
        """The channels, grid and statistics of the training split."""
        splits = self.splits
        spec = DataSpec.of(
            splits.train, splits.spacing, splits.names, splits.warm_up, splits.units, self.score
        )
        return replace(spec, wild=splits.wild)

    @property
    def score(self) -> Score:
        """The error that a fit lowers."""
        return self._score or self.default_score

    @property
    def tags(self) -> set[str]:
        """The kinds of data that recipes tell apart."""
        first = self.splits.train[:1]
        times, *space = first.response.shape[2:]
        records, states = self.splits.warm_up is not None, first.initial is not None
        return tags_for(space, records=records, states=states, steady=times == 1)

    def prepare_data(self) -> None:
        """Load on one process first, so that the others find any cache filled."""
        _ = self.splits

    def split(self, count: int, *, test: bool = True) -> list[np.ndarray]:
        """Return the training, validation and test samples; the last is empty without `test`."""
        if self.test_share == 1:
            return [np.arange(count)] * 3
        order = np.random.default_rng(self.seed).permutation(count)
        if self.folds:
            folds = np.array_split(order, self.folds)
            folds = folds[self.fold :] + folds[: self.fold]
            held = [folds.pop(0) if test else order[:0], folds.pop(0)]
            parts = [np.concatenate(folds), *held[::-1]]
        else:
            tested = max(1, round(self.test_share * count)) * test
            validated = max(1, round(self.validation_share * count))
            parts = np.split(order, [tested, tested + validated])[::-1]
        if not all(map(len, parts[: 2 + test])):
            raise InputError(
                f"{count} sample(s) are too few to split into training, validation and test "
                "samples."
            )
        return parts

    def train_dataloader(self) -> Loader:
        train = self.splits.train
        if self.narrow and isinstance(train, Trajectories):
            train = train.map(lambda x: x.float() if x.is_floating_point() else x)
        if self.resident and self.trainer:
            train = train[:].to(self.trainer.strategy.root_device)
        return self._loader(train, self.batch_size, torch.initial_seed(), self.batches_per_epoch)

    def val_dataloader(self) -> Loader:
        return self._in_order(self.splits.validation)

    def test_dataloader(self) -> Loader:
        return self._in_order(self.splits.test)

    def _in_order(self, data: Samples) -> Loader:
        ranks = self.trainer.world_size if self.trainer else 1
        return self._loader(data, ranks * max(1, min(64, 2**23 // data.values_per_sample)))

    def _loader(
        self, data: Samples, size: int, seed: int | None = None, batches: int | None = None
    ) -> Loader:
        ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return Loader(data, size, seed, batches, *ranks)

"""The data as a search sees it: its noise, and the shots that models are fitted and judged on."""

from dataclasses import replace

from lfno.data import Trajectories
from lfno.dynamics.field_picard import FieldPicard
from lfno.identify.fields import geometry
from lfno.identify.fields.noise import Smoother, noise_level
from lfno.identify.fields.shots import Shots
from lfno.inference.surrogate import Surrogate

LONGEST = 128
"""The frames of a shot that runs from its sample's own start."""
PIECE = 32
"""The frames in a piece of a long sample, at first. Chaos has little time to tell in so few."""

_MOST_VALUES = 2**22  # That are looked at, of each split.
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 256  # However large or small they are.
_NOISY = 3e-4  # Less noise in a start does less harm than the grid between its points.
_MOST_PATTERNS = 200  # Each costs a simulation in every step of a fit.


class Observed:
    """Samples on the unit scale."""

    def __init__(
        self, surrogate: Surrogate, train: Trajectories, validation: Trajectories, step: float
    ) -> None:
        self.train, self.validation = (_spread(surrogate, x, step) for x in (train, validation))
        noise = noise_level(self.train.target)
        self.noise = float(noise.square().mean().sqrt())
        self.is_noisy = self.noise > _NOISY
        self._smoother = Smoother(self.train.target, noise) if self.is_noisy else None
        self.copied_start = geometry.copied_start(surrogate.spec, self.train)

    @property
    def is_long(self) -> bool:
        """Whether samples are better cut. An input keeps a run on course, so it may last longer."""
        is_forced = self.train.signal.shape[1] > 0
        return self.train.steps > (LONGEST if is_forced else 2 * PIECE)

    @property
    def is_scarce(self) -> bool:
        """Whether the samples' own starts are too few to learn from."""
        return len(self.train) < _FEWEST_SAMPLES

    def read_start(self, operator: FieldPicard) -> None:
        """Give an operator the start and the boundary values that the samples show."""
        geometry.read_start(operator, self.train.until(LONGEST), self.noise, self.copied_start)

    def smoothed(self, shots: Shots) -> Shots:
        """Take most of the noise out of the targets."""
        return replace(shots, target=self._smoother(shots.target)) if self._smoother else shots

    def shots(self, samples: Shots, piece: int | None) -> Shots:
        """Lay samples out for a fit. A noisy start is estimated, or if that is dear, smoothed."""
        shots = samples.cut(piece) if piece else samples.until(LONGEST)
        if self._smoother is None or not (piece or self.copied_start is not None):
            return shots
        if self._smoother.kept.sum() <= _MOST_PATTERNS:
            return self._smoother.with_estimated_starts(shots)
        return replace(shots, first=self._smoother(shots.target[:, :, :1])[:, :, 0])


def _spread(surrogate: Surrogate, samples: Trajectories, step: float) -> Shots:
    count = min(max(_MOST_VALUES // samples.values_per_sample, _FEWEST_SAMPLES), _MOST_SAMPLES)
    return Shots.of(surrogate, samples[:: -(-len(samples) // count)], step)

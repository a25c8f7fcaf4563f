"""The data as a search sees it: its noise, and the shots that models are fitted and judged on."""

from dataclasses import replace

from lfno.core.space.box import Box
from lfno.data import Trajectories
from lfno.dynamics.field_picard import FieldPicard
from lfno.identify.evidence import LEAST_GAIN
from lfno.identify.fields import geometry, overlaps
from lfno.identify.fields.noise import noise_level
from lfno.identify.fields.shots import Shots
from lfno.identify.fields.smoother import Smoother
from lfno.inference.surrogate import Surrogate

LONGEST = 128
"""The frames of a shot that runs from its sample's own start."""
PIECE = 32
"""The frames in a piece of a long sample, at first. Chaos has little time to tell in so few."""

_MOST_VALUES = 2**22  # That are looked at, of each split.
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 256  # However large or small they are.
_NOISY = 3e-4  # Less noise in a start does less harm than the grid between its points.
_LOUD = 0.2  # Under more noise, a term that matters changes the error by less than `LEAST_GAIN`.


class Observed:
    """Samples on the unit scale, in which no frame comes twice."""

    def __init__(
        self, surrogate: Surrogate, train: Trajectories, validation: Trajectories, step: float
    ) -> None:
        splits = train, validation
        self.train, self.validation = (
            _spread(surrogate, overlaps.thinned(x), step) for x in splits
        )
        self._noises = noise_level(self.train.target)
        self.noise = float(self._noises.square().mean().sqrt())
        self.is_noisy = self.noise > _NOISY
        self.least_gain = LEAST_GAIN * (_LOUD / max(self.noise, _LOUD)) ** 2
        self.copied_start = geometry.copied_start(surrogate.spec, self.train)
        # Each noisy start costs precision, and one frame says nothing that the others do not.
        if self.is_noisy and self.copied_start is not None and not surrogate.spec.history:
            self.train, self.validation = (
                _spread(surrogate, overlaps.joined(x), step) for x in splits
            )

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
        if not self.is_noisy:
            return shots
        return replace(shots, target=Smoother(self.train.target, self._noises)(shots.target))

    def shots(self, samples: Shots, piece: int | None, box: Box | None = None) -> Shots:
        """Lay samples out for a fit. Noisy starts are estimated, to suit any `box`."""
        shots = samples.cut(piece) if piece else samples.until(LONGEST)
        if self.is_noisy and (piece or self.copied_start is not None):
            return Smoother(self.train.target, self._noises, box).with_starts(shots)
        return shots


def _spread(surrogate: Surrogate, samples: Trajectories, step: float) -> Shots:
    count = min(max(_MOST_VALUES // samples.values_per_sample, _FEWEST_SAMPLES), _MOST_SAMPLES)
    return Shots.of(surrogate, samples[:: -(-len(samples) // count)], step)

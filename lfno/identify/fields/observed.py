"""The data as a search sees it: its noise, and the shots that models are fitted and judged on."""

from dataclasses import replace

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
_QUIETEST = 3e-5  # Fainter waves are left out of a start, however clean the data.
# Noise fitted as a fainter wave would seem to time the dispersion, and hold a descent in its place.
_FAINTEST_DISPERSING = 2.0
_ALIKE = 0.1  # Starts that differ by less, in deviations, may be one state that has drifted.
_LOUD = 0.2  # Under more noise, a term that matters changes the error by less than `LEAST_GAIN`.


class Observed:
    """Samples on the unit scale, in which no frame comes twice."""

    def __init__(
        self, surrogate: Surrogate, train: Trajectories, validation: Trajectories, step: float
    ) -> None:
        splits = train, validation
        apart = [overlaps.thinned(x) for x in splits]
        self.train, self.validation = (_spread(surrogate, x, step) for x in apart)
        self.is_cut = len(apart[0]) < len(train)
        """Whether the samples were windows of longer trajectories."""
        noises = noise_level(self.train.target)
        self.noise, self._noises = float(noises.square().mean().sqrt()), noises.clamp(min=_QUIETEST)
        # A gap in a start is as bad as noise, and has the same cure.
        has_gaps = bool(self.train.missing[:, :, : None if self.is_long else 1].any())
        self.is_noisy = self.noise > _NOISY or has_gaps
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

    @property
    def has_unknown_starts(self) -> bool:
        """Whether the first frames differ, and yet a model has no initial state to read."""
        spread = self.train.target[:, :, 0].var(0, correction=0).mean().sqrt()
        return self.train.initial is None and bool(spread > _ALIKE + self.noise)

    def read_start(self, operator: FieldPicard) -> None:
        """Give an operator the start and the boundary values that the samples show."""
        geometry.read_start(operator, self.train.until(LONGEST), self.noise, self.copied_start)

    def smoothed(self, shots: Shots) -> Shots:
        """Take most of the noise out of the targets."""
        if not self.is_noisy:
            return shots
        return replace(shots, target=Smoother(self.train.target, self._noises)(shots.target))

    def shots(self, samples: Shots, piece: int | None, found: FieldPicard | None = None) -> Shots:
        """Lay samples out, with noisy starts to estimate: for any model, or for the one `found`."""
        shots = samples.cut(piece) if piece else samples.until(LONGEST)
        if not (self.is_noisy and (piece or self.copied_start is not None)):
            return shots
        smoother = Smoother(self.train.target, self._noises, found.box if found else None)
        return smoother.with_starts(shots, _faintest_wave(found) if found else None)


def _faintest_wave(operator: FieldPicard) -> float | None:
    """Return the least power of a wave that a fit compares, over the noise's, or None for all."""
    terms = [entry.term for entry in (*operator.reaction.terms, *operator.reaction.known)]
    if any(term.shape for term in terms):
        return None  # That short waves are absent is all that holds a profile's finer shapes.
    turns = operator.order == 2 or operator.vocabulary.is_complex
    return _FAINTEST_DISPERSING if turns or any(term.order == 3 for term in terms) else 0.0


def _spread(surrogate: Surrogate, samples: Trajectories, step: float) -> Shots:
    count = min(max(_MOST_VALUES // samples.values_per_sample, _FEWEST_SAMPLES), _MOST_SAMPLES)
    return Shots.of(surrogate, samples[:: -(-len(samples) // count)], step)

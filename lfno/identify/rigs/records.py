"""Records on the unit scale, less their spikes and their repetitions."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage
import scipy.signal
from jaxtyping import Float

from lfno.data import INPUTS, Trajectories
from lfno.inference.surrogate import Surrogate

_MAD_TO_DEVIATION = 1.4826  # For normal noise.
_NEIGHBOURS = 11  # Samples in the window of Hampel's filter.
_SPIKE_LOCALLY = 8.0  # A spike is this many of its neighbours' deviations from their median,
_SPIKE_OVERALL = 2.0  # and this many of the whole signal's.
# Among wide swings that test misses a spike. So a reading is also one if its distance is `_GROSS`
# times the signal's `_RARE` quantile, and as many times its neighbours' `_WIDE` quantile.
_GROSS, _RARE, _WIDE = 4.0, 0.98, 0.8
_FEWEST_PERIODS, _SHORTEST_PERIOD = 2, 64
_REPEATS = 0.1  # A signal repeats if its periods differ by less than this share of its deviation.
_FEW_GAPS = 0.1  # With a larger share of outputs missing, periods are not compared.
_QUIETEST = 1e-3  # For relative errors, a silent sample counts as one of this size.


@dataclass(frozen=True, eq=False)
class Record:
    """One experiment."""

    inputs: Float[np.ndarray, "time input"]
    outputs: Float[np.ndarray, "time output"]
    """NaN where they were not measured, or do not count."""
    initial: Float[np.ndarray, " initial+1"]
    known: Float[np.ndarray, "time output"]
    """The first outputs, if the state is to be estimated from them."""
    importance: float = 1.0
    """What its error is multiplied by."""
    periodic: bool = False
    """Whether it is the mean of several periods."""
    led_in: bool = False
    """Whether it begins with inputs alone, for long enough that its modes forget their start."""
    follows: "tuple[Record, int] | None" = None
    """A training record whose last so many samples are this one's first."""

    def __len__(self) -> int:
        return len(self.outputs)

    def between(self, begin: int, end: int) -> "Record":
        """Return a part."""
        return replace(self, inputs=self.inputs[begin:end], outputs=self.outputs[begin:end])

    def trimmed(self) -> "Record":
        """Return a part of a period without its lead-in, or the end that is held out."""
        times = np.flatnonzero(~np.isnan(self.outputs).all(1))
        is_padded = (self.periodic or self.led_in) and len(times) > 1
        return self.between(times[0], times[-1] + 1) if is_padded else self

    def bridged(self) -> np.ndarray:
        """Return the outputs with lines drawn across their gaps, for first guesses only."""
        times, filled = np.arange(len(self)), np.zeros_like(self.outputs)
        for channel, values in enumerate(self.outputs.T):
            if (seen := ~np.isnan(values)).any():
                filled[:, channel] = np.interp(times, times[seen], values[seen])
        return filled


def records_of(surrogate: Surrogate, data: Trajectories) -> list[Record]:
    """Put samples on a surrogate's unit scale. Those with no measured output are left out."""
    data = data.map(lambda x: x.cpu().double() if x.is_floating_point() else x.cpu())
    signal, apart = surrogate.encode(data.tensors(INPUTS), (data.response.shape[2],))
    normaliser, spec = surrogate.normalisers["response"], surrogate.spec
    outputs, counted = normaliser.encode(data.response).mT.numpy(), data.counted.mT.numpy()
    sizes = normaliser.scale(data.response).mT.numpy()
    initial = apart["initial"].double().numpy() if apart else np.zeros((len(data), 0))
    relative = spec.score == "rel_l2" and spec.warm_up is None
    records = []
    for index, kept in enumerate(counted):
        if not kept.any():
            continue
        size = np.sqrt(np.mean(sizes[index][kept] ** 2)) if relative else 1.0
        record = Record(
            signal[index].double().numpy().T,
            np.where(kept, outputs[index], np.nan),
            np.append(initial[index], 1.0),
            outputs[index, : data.known],
            1 / max(size, _QUIETEST),
        )
        records.append(record)
    return records


def without_spikes(record: Record) -> Record:
    """Take gross, isolated readings as not measured, unless the input has a spike there too."""
    spikes = _spikes(record.bridged())
    if not spikes.any():
        return record
    struck = _spikes(record.inputs).any(1, keepdims=True)
    spikes &= ~scipy.ndimage.maximum_filter1d(struck, 2 * _NEIGHBOURS, axis=0)
    return replace(record, outputs=np.where(spikes, np.nan, record.outputs))


def _spikes(values: np.ndarray) -> np.ndarray:
    """Hampel's filter."""
    found = np.zeros(values.shape, bool)
    for channel, series in enumerate(values.T):
        distance = np.abs(series - scipy.ndimage.median_filter(series, _NEIGHBOURS, mode="mirror"))
        typical, rare = np.quantile(np.abs(series - np.median(series)), [0.5, _RARE])
        overall = _MAD_TO_DEVIATION * typical
        for time in np.flatnonzero(distance > _SPIKE_OVERALL * overall):
            near = series[max(time - _NEIGHBOURS // 2, 0) : time + _NEIGHBOURS // 2 + 1]
            middle, wide = np.quantile(np.abs(near - np.median(near)), [0.5, _WIDE])
            local = _MAD_TO_DEVIATION * middle
            is_gross = distance[time] > _GROSS * max(rare, wide)
            found[time, channel] = is_gross or distance[time] > _SPIKE_LOCALLY * local
    return found


def one_period(record: Record) -> Record:
    """Average the periods of a periodic record but for the first, which may hold a transient."""
    period = _period(record.inputs)
    if period is None:
        return record
    count = len(record) // period - 1
    compared = max(count, _FEWEST_PERIODS)
    inputs, outputs = (
        np.ma.masked_invalid(values[-compared * period :]).reshape(compared, period, -1)
        for values in (record.inputs, record.outputs)
    )
    if outputs.mask.mean() > _FEW_GAPS or not (_repeats(inputs) and _repeats(outputs)):
        return record
    inputs, outputs = (x[-count:].mean(0).filled(np.nan) for x in (inputs, outputs))
    return replace(record, inputs=inputs, outputs=outputs, periodic=True)


def occurs_in(record: Record, periodic: Record) -> bool:
    """Whether a record's inputs only repeat those of a periodic one."""
    twice = np.tile(periodic.inputs, (2, 1))
    mean = twice.mean(0)
    return bool((_distances(twice - mean, record.inputs[: len(periodic)] - mean) < 1).any())


def _distances(series: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Return how far a part is from a series at each lag. Below 1, it repeats there."""
    products = scipy.signal.fftconvolve(series, part[::-1], "valid", axes=0).sum(1)
    energy, own = np.concatenate([[0], np.cumsum((series**2).sum(1))]), (part**2).sum()
    squares = energy[len(part) :] - energy[: len(products)] + own - 2 * products
    return squares / (2 * _REPEATS**2 * own + np.finfo(float).tiny)


def _period(inputs: np.ndarray) -> int | None:
    """Return the lag at which the inputs best match themselves, once they have first differed."""
    longest = len(inputs) // _FEWEST_PERIODS
    if longest < _SHORTEST_PERIOD or not inputs.size:
        return None
    centred = inputs - inputs.mean(0)
    distance = _distances(centred, centred[:-longest])
    alike = distance < 1
    alike[: np.argmin(alike)] = False
    if alike.all() or not alike.any():
        return None
    first = int(alike.argmax())
    run = np.argmin(np.append(alike[first:], False))
    period = first + int(distance[first : first + run].argmin())
    return period if period >= _SHORTEST_PERIOD else None


def _repeats(periods: np.ndarray) -> bool:
    scatter = periods.var(0, ddof=1).mean(0)
    return bool((scatter <= _REPEATS**2 * periods.var((0, 1))).all())

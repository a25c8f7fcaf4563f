"""Which part of the data a search works on, and how coarsely."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lfno.identify.effort import Effort
from lfno.identify.rigs.bandwidth import series_of, stride_for_the_band
from lfno.identify.rigs.feedback import in_a_closed_loop
from lfno.identify.rigs.fitter import Fitter
from lfno.identify.rigs.noise import Noise
from lfno.identify.rigs.records import Record, occurs_in, one_period, without_spikes
from lfno.identify.rigs.windows import Stretch, cut

# Times in a window of a continuous record. Shorter ones would hide a drift behind their free
# starts, but many outputs need them, to bound a window's Jacobian.
_WINDOW, _SHORTEST_WINDOW, _WINDOW_VALUES = 2048, 256, 2**13
_SEARCHED_VALUES, _FEWEST_TIMES = 2**14, 2**11  # Of continuous records.
_SAMPLED_RECORDS = 8  # So many share the searched data, so that each level of input is among them.
_UNSEARCHED_VALUES, _UNSEARCHED_WINDOW = 2**20, 8192  # Marching these costs about one Jacobian.
_SAMPLE_TIMES, _FEWEST_SAMPLES, _LONGEST_SAMPLE = 6144, 12, 4096  # Of samples that start alike.
_COMPARED = 512  # Samples that the varied ones are picked from.
_VALIDATED_TIMES, _MOST_VALIDATED, _MOST_ESTIMATED = 2**16, 32, 8
_TRANSIENT, _FEWEST_VALIDATED = 0.3, 512  # A share of a validation record, and the samples to keep.
_LIVELY = 0.25  # A sample is kept until at least this share of its motion has happened.


def plan(
    train: Sequence[Record],
    validation: Sequence[Record],
    *,
    own_starts: bool,
    effort: Effort,
    seed: int,
    tolerance: float,
    band: float,
    given: dict[str, Any],
    longest_stride: float = math.inf,
) -> tuple[Fitter, int]:
    """Return a search's fitter, and the stride that it starts at."""
    outputs = train[0].outputs.shape[1]
    whole = [Stretch(record, 0, len(record)) for record in train]
    stride = stride_for_the_band(whole, continuous=own_starts)
    while stride > max(min(given.get("max_step", stride), longest_stride), 1):
        stride //= 2
    unsearched: list[Stretch] = []
    if own_starts:
        times = max(_SEARCHED_VALUES // outputs, _FEWEST_TIMES)
        window = min(_WINDOW, max(_WINDOW_VALUES // outputs, _SHORTEST_WINDOW))
        if sum(map(len, train)) > times * stride:
            window = min(window, times // min(len(train), _SAMPLED_RECORDS))
            most = _UNSEARCHED_VALUES // (outputs + train[0].inputs.shape[1])
            unsearched = cut(train, _UNSEARCHED_WINDOW * stride, most * stride)
        stretches = cut(train, window * stride, times * stride)
    else:
        stretches = _varied(train, stride)
    most = _MOST_ESTIMATED if len(validation[0].known) else _MOST_VALIDATED
    checked = [
        validation[int(at)] for at in np.unique(np.linspace(0, len(validation) - 1, most).round())
    ]
    longest = max(_VALIDATED_TIMES // len(checked), max(x.end - x.begin for x in stretches))
    checked = [without_spikes(x.between(0, _first_counted(x) + longest)) for x in checked]
    checked = list(map(_after_the_transient, checked)) if own_starts else checked
    # A wild reading, now left out, may have set the unit scale far above the outputs' spread.
    spreads = np.ma.masked_invalid(np.vstack([x.outputs[a:b] for x, a, b in stretches])).std(0)
    tolerance *= min(float(spreads.max()), 1.0) if own_starts else 1.0
    closed_loop = own_starts and in_a_closed_loop(series_of(stretches, 1))
    if closed_loop:  # An input that answers an output must not be able to reach that same output.
        given = {"interpolation": "hold", "general": False} | given
    random, noise = np.random.default_rng(seed), Noise.white(outputs)
    fitter = Fitter(stretches, checked, own_starts, noise, effort, random, tolerance, band, given)
    repeated = all(any(occurs_in(x, y) for y in train if y.periodic) for x in checked)
    fitter = replace(fitter, closed_loop=closed_loop, repeated=repeated, unsearched=unsearched)
    return fitter, stride


def cleaned(records: Sequence[Record], *, own_starts: bool) -> list[Record]:
    """Return records without their spikes, and continuous ones without their repetitions."""
    records = [without_spikes(record) for record in records]
    return [one_period(record) for record in records] if own_starts else records


def _after_the_transient(record: Record) -> Record:
    """Stop counting a long record's first outputs. A poorly known start would decide its error."""
    first = min(int(_TRANSIENT * len(record)), len(record) - _FEWEST_VALIDATED)
    outputs = np.where(np.arange(len(record))[:, None] < first, np.nan, record.outputs)
    return record if np.isnan(outputs).all(0).any() else replace(record, outputs=outputs)


def _first_counted(record: Record) -> int:
    return int(np.isnan(record.outputs).all(1).argmin())


def _varied(samples: Sequence[Record], stride: int) -> list[Stretch]:
    """Pick samples whose responses differ most: each time, the farthest from those so far."""
    samples = samples[:: -(-len(samples) // _COMPARED)]
    length = max(map(len, samples))
    shapes = np.zeros((len(samples), -(-length // stride), samples[0].outputs.shape[1]))
    for shape, sample in zip(shapes, samples, strict=True):
        shape[: -(-len(sample) // stride)] = sample.bridged()[::stride]
    motion = np.cumsum((np.diff(shapes, axis=1) ** 2).sum((0, 2)))
    lively = int((motion < _LIVELY * motion[-1]).sum()) + 2
    times = min(shapes.shape[1], max(_LONGEST_SAMPLE, lively))
    rows = shapes[:, :times].reshape(len(samples), -1)
    count = min(max(_SAMPLE_TIMES // times, _FEWEST_SAMPLES), len(samples))
    picks, distances = [0], np.full(len(samples), np.inf)
    while len(picks) < count:
        distances = np.minimum(distances, np.linalg.norm(rows - rows[picks[-1]], axis=1))
        distances[picks] = -1
        picks.append(int(distances.argmax()))
    return [Stretch(samples[k], 0, min(len(samples[k]), times * stride)) for k in picks]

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
from lfno.identify.rigs.records import Record, one_period, without_spikes
from lfno.identify.rigs.validation import checked
from lfno.identify.rigs.windows import Stretch, cut

# Times in a window of a continuous record. Shorter ones would hide a drift behind their free
# starts, but many outputs need them, to bound a window's Jacobian.
_WINDOW, _SHORTEST_WINDOW, _WINDOW_VALUES = 2048, 256, 2**13
_SEARCHED_VALUES, _FEWEST_TIMES = 2**14, 2**11  # Of continuous records.
_NOT_WORTH_SAMPLING = 1.5  # Up to this many times as much data is searched whole.
_SAMPLED_RECORDS = 8  # So many share the searched data, so that each level of input is among them.
_WIDER_VALUES, _WIDER_WINDOW = 2**20, 8192  # Marching these costs about one Jacobian.
_PIECES, _REARRANGED = 4, 2048  # Of a record, and the times in a new record made of them.
_MOST_LAPS = 8  # Times its own length. Over more, a true integrator would seem to blow up.
_LOUDER = 1.25  # A shorter record has not shown how far its inputs go.
_LEAD_IN = 0.6  # Of a window of a periodic record.
_SAMPLE_TIMES, _FEWEST_SAMPLES, _LONGEST_SAMPLE = 6144, 12, 4096  # Of samples that start alike.
_COMPARED = 512  # Samples that the varied ones are picked from.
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
    whole = [Stretch(record, 0, len(record)) for record in train]
    stride = stride_for_the_band(whole, continuous=own_starts)
    while stride > max(min(given.get("max_step", stride), longest_stride), 1):
        stride //= 2
    stretches, wider = _windows(train, stride) if own_starts else (_varied(train, stride), [])
    longest = max(x.end - x.begin for x in stretches)
    validation = checked(validation, train, longest, own_starts=own_starts)
    # A wild reading, now left out, may have set the unit scale far above the outputs' spread.
    spreads = np.ma.masked_invalid(np.vstack([x.outputs[a:b] for x, a, b in stretches])).std(0)
    tolerance *= min(float(spreads.max()), 1.0) if own_starts else 1.0
    closed_loop = own_starts and in_a_closed_loop(series_of(stretches, 1))
    if closed_loop:  # An input that answers an output must not be able to reach that same output.
        given = {"interpolation": "hold", "general": False} | given
    random, noise = np.random.default_rng(seed), Noise.white(len(spreads))
    fitter = Fitter(stretches, validation, own_starts, noise, effort, random, tolerance, band)
    return replace(fitter, given=given, closed_loop=closed_loop, wider=wider), stride


def cleaned(records: Sequence[Record], *, averaged: bool) -> list[Record]:
    """Return records without their spikes, and if `averaged` without their repetitions."""
    records = [without_spikes(record) for record in records]
    return [one_period(record) for record in records] if averaged else records


def _windows(records: Sequence[Record], stride: int) -> tuple[list[Stretch], list[Stretch]]:
    """Return the stretches to search on, and further inputs that a model must be able to take."""
    inputs, outputs = records[0].inputs.shape[1], records[0].outputs.shape[1]
    total = sum(map(len, records))
    searched = stride * max(_SEARCHED_VALUES // outputs, _FEWEST_TIMES)
    window = stride * min(_WINDOW, max(_WINDOW_VALUES // outputs, _SHORTEST_WINDOW))
    if total <= _NOT_WORTH_SAMPLING * searched:
        return list(map(_led_in, cut(records, window, total))), _rearranged(records, stride)
    window = min(window, searched // min(len(records), _SAMPLED_RECORDS))
    wider = cut(records, _WIDER_WINDOW * stride, stride * _WIDER_VALUES // (inputs + outputs))
    return list(map(_led_in, cut(records, window, searched))), wider


def _led_in(stretch: Stretch) -> Stretch:
    """Begin a stretch of a period early, so that the model itself brings its modes into motion.

    Given a free start, a bank of lightly damped modes can imitate any distortion in a narrow band.
    """
    record, begin, end = stretch
    if not record.periodic:
        return stretch
    end = begin + 1 + int(np.flatnonzero(~np.isnan(record.outputs[begin:end]).all(1))[-1])
    times = np.arange(begin - round(_LEAD_IN * (end - begin)), end)
    inputs, outputs = (x.take(times, axis=0, mode="wrap") for x in (record.inputs, record.outputs))
    outputs[times < begin] = np.nan
    longer = replace(record, inputs=inputs, outputs=outputs, periodic=False, led_in=True)
    return Stretch(longer, 0, len(longer))


def _rearranged(records: Sequence[Record], stride: int) -> list[Stretch]:
    """Return inputs like the records' own, which a model has not been fitted to.

    They are pieces in a new order, and run backwards, which keeps their levels and their spectrum.
    """
    random, stretches = np.random.default_rng(0), []
    louder = _LOUDER if sum(map(len, records)) < _REARRANGED else 1.0
    for index in range(_SAMPLED_RECORDS):
        record = records[index * len(records) // _SAMPLED_RECORDS]
        times = np.arange(len(record))[:: -1 if index % 2 else 1]
        pieces = np.array_split(times, _PIECES)
        count = _PIECES * min(-(-_REARRANGED * stride // len(record)), _MOST_LAPS)
        times = np.concatenate([pieces[k] for k in random.integers(_PIECES, size=count)])
        inputs = record.inputs[times]
        inputs = inputs.mean(0) + louder * (inputs - inputs.mean(0)) if inputs.size else inputs
        other = replace(record, inputs=inputs, outputs=record.outputs[times])
        stretches.append(Stretch(other, 0, len(other)))
    return stretches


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

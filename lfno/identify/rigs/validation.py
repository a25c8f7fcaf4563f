"""Making held-out records a fair test of a candidate: of its dynamics, on inputs that are new."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lfno.identify.rigs.records import Record, occurs_in, without_spikes

_VALIDATED_TIMES, _MOST_VALIDATED, _MOST_ESTIMATED = 2**16, 32, 8
_TRANSIENT, _FEWEST_VALIDATED = 0.3, 512  # A share of a validation record, and the samples to keep.
_MOST_SHARED = 512  # With a longer lead-in, an estimated start has had time to fade.
_FEWEST_NEW = 8  # Samples that must follow the shared ones.
_HELD_OUT = 0.15  # Of each period, where the validation data only repeats it.


def without_repeats(
    train: Sequence[Record], validation: Sequence[Record]
) -> tuple[list[Record], list[Record]]:
    """Hold out the end of each period, if validation only repeats it and so shows no overfit."""
    periods = [record for record in train if record.periodic]
    if not all(any(occurs_in(x, y) for y in periods) for x in _some(validation)):
        return list(train), list(validation)
    kept, ends = [x for x in train if not x.periodic], []
    for record in periods:
        edge = round((1 - _HELD_OUT) * len(record))
        known, outputs = record.outputs[: len(validation[0].known)], _masked(record.outputs, edge)
        ends.append(replace(record, outputs=outputs, known=known))
        kept.append(replace(record, outputs=np.where(np.isnan(outputs), record.outputs, np.nan)))
    if any(np.isnan(x.outputs).all(0).any() for x in (*kept, *ends)):  # A gap covers that end.
        return list(train), list(validation)
    return kept, ends


def checked(
    validation: Sequence[Record], train: Sequence[Record], shortest: int, *, own_starts: bool
) -> list[Record]:
    """Return what every candidate is run on. No record is cut to less than `shortest`."""
    records = _some(validation)
    longest = max(_VALIDATED_TIMES // len(records), shortest)
    records = [without_spikes(x.between(0, _first_counted(x) + longest)) for x in records]
    if not own_starts:
        return records
    return [_after_the_transient(_linked(record, train)) for record in records]


def _some(records: Sequence[Record]) -> list[Record]:
    most = _MOST_ESTIMATED if len(records[0].known) else _MOST_VALIDATED
    return [records[int(at)] for at in np.unique(np.linspace(0, len(records) - 1, most).round())]


def _first_counted(record: Record) -> int:
    return int(np.isnan(record.outputs).all(1).argmin())


def _masked(outputs: np.ndarray, first: int) -> np.ndarray:
    return np.where(np.arange(len(outputs))[:, None] < first, np.nan, outputs)


def _after_the_transient(record: Record) -> Record:
    """Stop counting a long record's first outputs. A poorly known start would decide its error."""
    first = min(int(_TRANSIENT * len(record)), len(record) - _FEWEST_VALIDATED)
    outputs = _masked(record.outputs, first)
    return record if np.isnan(outputs).all(0).any() else replace(record, outputs=outputs)


def _linked(record: Record, train: Sequence[Record]) -> Record:
    """Note the training record that another goes on from, if it begins within that one's end."""
    if record.periodic or not len(record.known):
        return record
    for before in train:
        if shared := _overlap(before, record):
            outputs = _masked(record.outputs, shared)
            if not np.isnan(outputs).all(0).any():
                return replace(record, outputs=outputs, follows=(before, shared))
    return record


def _overlap(first: Record, second: Record) -> int:
    """Return how many of one record's last samples are the next one's first."""
    known = len(second.known)
    for shared in range(min(len(first), len(second) - _FEWEST_NEW, _MOST_SHARED), known - 1, -1):
        end = first.between(len(first) - shared, len(first))
        differences = end.outputs[:known] - second.known
        measured = differences[~np.isnan(differences)]
        agree = measured.size > differences.size / 2 and not measured.any()
        if agree and np.array_equal(end.inputs, second.inputs[:shared]):
            return shared
    return 0

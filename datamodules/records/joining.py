"""Several recordings as one data set: in the same units, on one grid, and perhaps end to end."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from datamodules.records.recording import Recording
from lfno.data import Units
from lfno.errors import InputError

_SAME_STEP = 1e-3
_MOST_DIFFERENT_RATES = 50  # A ratio past this is likelier a wrong unit than another rate.


def make_alike(recordings: Sequence[Recording]) -> None:
    """Convert recordings to the first one's units and the coarsest step, or refuse them."""
    first, target = recordings[0], common_units(recordings)
    for other in recordings:
        other.convert(target)
        if _form(other) != _form(first):
            raise _differ(other, first, "the channels and space", _form(other), _form(first))
    coarsest = max(recordings, key=lambda x: x.spacing[0])
    step = coarsest.spacing[0]
    for other in recordings:
        if np.isclose(other.spacing[0], step, rtol=_SAME_STEP, atol=0):
            continue
        comparable = other.axis_units[0] == coarsest.axis_units[0]
        if not comparable or step > _MOST_DIFFERENT_RATES * other.spacing[0]:
            hint = (
                " If their times have different units, write the units in the headers. If not, "
                "`--data.resample true` with a `--data.spacing` puts them on one grid."
            )
            raise _differ(other, coarsest, "the spacing", other.spacing, coarsest.spacing, hint)
        other.resample(step)
    for other in recordings:
        if not np.allclose(other.spacing[1:], first.spacing[1:], rtol=_SAME_STEP, atol=0):
            raise _differ(other, first, "the spacing", other.spacing, first.spacing)


def common_units(recordings: Sequence[Recording]) -> Units:
    """Return, for each channel and axis, the first unit that any of the recordings gives."""
    every = [recording.units for recording in recordings]
    return {
        role: [
            next(filter(None, given), None)
            for given in zip(*(units.get(role, own) for units in every), strict=False)
        ]
        for role, own in every[0].items()
    }


def join(recordings: Sequence[Recording], *, by_time: bool) -> Recording:
    """Return consecutive pieces as one record: in the order of their times, or else as given."""
    if any(x.samples > 1 or x.space for x in recordings):
        raise InputError("`join` is for files that each hold one record, with no space axis.")
    make_alike(recordings)
    spans = [_span(x) for x in recordings] if by_time else [None]
    starts = [span[0] for span in spans if span]
    timed = len(starts) == len(recordings) and len(set(starts)) > 1
    if timed:
        recordings = [recordings[k] for k in np.argsort(starts)]
    whole = recordings[0]
    kept, edges = [slice(None)], list(whole.edges)
    for before, after in pairwise(recordings):
        gap = _steps_between(before, after) if timed else 1
        if gap < 0:
            raise InputError(
                f"The times of {before.file.path} and {after.file.path} overlap, so they are not "
                "consecutive pieces. `--data.join by_name` ignores their times."
            )
        repeated = int(gap == 0)  # The row on which one file ends may begin the next.
        kept.append(slice(repeated, None))
        offset = edges[-1] if gap > 1 else edges.pop()
        edges += [offset + edge - repeated for edge in after.edges[1:]]
        whole.notes += [f"In {after.file.path}: {note}" for note in after.notes]
        if gap > 1:
            whole.notes.append(f"A pause before {after.file.path} splits the joined record.")
    for role in {"forcing", "response"} & set(whole.views):
        whole.views[role] = [
            views[0].holding(
                np.concatenate([x.read(times=rows) for x, rows in zip(views, kept, strict=True)], 2)
            )
            for views in zip(*(x.views[role] for x in recordings), strict=True)
        ]
    whole.edges = edges
    return whole


def _span(recording: Recording) -> tuple[float, float] | None:
    """Return the first and last time of a recording that has times."""
    if (clock := recording.clock) is None or len(clock.times) < 2:
        return None
    first, last = clock.scale * (clock.origin + clock.times)
    return first, last


def _steps_between(before: Recording, after: Recording) -> int:
    ending, starting = _span(before), _span(after)
    assert ending and starting
    return round((starting[0] - ending[1]) / before.grid.step)


def _form(recording: Recording) -> dict[str, tuple[int, ...]]:
    return {
        role: (sum(x.channels for x in views), *max((x.sizes("space") for x in views), key=len))
        for role, views in recording.views.items()
    }


def _differ(
    one: Recording, other: Recording, what: str, own: object, others: object, hint: str = ""
) -> InputError:
    return InputError(
        f"`{one.leader.name}` in {one.file.path} has {what} {own}, but `{other.leader.name}` in "
        f"{other.file.path} has {others}.{hint}"
    )

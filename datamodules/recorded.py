"""What files and arrays in memory share: from recordings to the three splits."""

import sys
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from datamodules.base import Splits, TrajectoryData, tags_for
from datamodules.files.finding import stem
from datamodules.records import joining, windows
from datamodules.records.parts import Part, Parts, as_samples, by_experiment, by_record, uncut
from datamodules.records.reading import KNOWN_OUTPUTS
from datamodules.records.recording import Recording
from datamodules.records.segments import Segments
from lfno.core.grid import check_at_least
from lfno.data import Samples
from lfno.errors import InputError

_LONG = 4096  # Steps in a record, from which it is cut into windows.
_FEWEST_WINDOWS, _SHORTEST_WINDOW = 6, 512
_LONGEST_ROLLOUT = 50  # Steps after the frames that start a window of one trajectory, by default.
_MOST_NOTES = 12


class RecordedData(TrajectoryData):
    """Samples are split among themselves. Long records, or fewer than three, are split in time.

    Args:
        window: Steps in a training window of a long record. By default four warm-ups, or 512.
        warm_up: Steps at a window's start that the loss ignores. By default as many as a linear
            fit takes to forget its state.
        overlap: How many windows count each step. With 1, a short record is not cut at all.
        known_outputs: Responses at the start of a validation or test record from which a model may
            estimate its state. They are not scored.
        unscored: Steps at the start of a validation or test record that are not scored, if more
            than `known_outputs`.
        lead_in: Steps by which a part that is split off in time starts early, if more than a
            warm-up. They are not scored.
        history: Frames of the outputs that start each trajectory. By default 1 if the data has no
            forcing and no initial state or parameters, and else none.
        periodic: Each record is one period of a steady state, so its end can lead into its start.
        split_in_time: Split every record in time, however many there are.
    """

    def __init__(
        self,
        *,
        window: int | None = None,
        warm_up: int | None = None,
        overlap: int = 8,
        known_outputs: int = KNOWN_OUTPUTS,
        unscored: int = 0,
        lead_in: int = 2048,
        history: int | None = None,
        periodic: bool = False,
        split_in_time: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_at_least(0, warm_up=warm_up or 0, known_outputs=known_outputs, history=history or 0)
        check_at_least(0, unscored=unscored, lead_in=lead_in)
        check_at_least(1, overlap=overlap)
        if window is not None and window < max(2 * (warm_up or 0), 4):
            raise InputError(f"`window` must be at least 4, and twice `warm_up`; got {window}.")
        self.window, self.warm_up, self.overlap = window, warm_up, overlap
        self.known_outputs, self.unscored, self.lead_in = known_outputs, unscored, lead_in
        self._history, self.periodic, self.split_in_time = history, periodic, split_in_time

    @abstractmethod
    def find_parts(self) -> Parts:
        """Return the ready-made splits, from recordings that are alike."""

    @cached_property
    def _found(self) -> Parts:
        return self.find_parts()

    @property
    def _first(self) -> Recording:
        return self._found.train[0].recording

    @property
    def history(self) -> int:
        """How many frames of the outputs start each trajectory."""
        alone = list(self._first.views) == ["response"]
        if self._first.steady and (alone or self._history):
            raise InputError("A map with no time axis needs `inputs`, and has no `history`.")
        if alone and self._history == 0:
            raise InputError("Data with no inputs needs a `history` of at least 1 frame.")
        return int(alone) if self._history is None else self._history

    @cached_property
    def continuous(self) -> bool:
        """Whether the data is cut into windows, as records that may start in any state are."""
        train, views = self._found.train, self._first.views
        if self.history or self._first.steady:
            return False
        if self.window or self.warm_up is not None or self.periodic or self.split_in_time:
            return True
        records = len(by_record(train))
        if records < 1 + len(self._missing) and self.test_share < 1:
            return True
        if "initial" in views or "forcing" not in views:
            return False
        if records < len(train):  # What follows a pause starts in any state.
            return True
        if any(segment.recording.samples > 1 for segment in train):
            return False
        if records < 3 or max(segment.length for segment in train) > _LONG:
            return True
        response = Segments(train[:64])[:].bridged().response
        return bool(response[:, :, 0].std(0).norm() > 0.1 * response.std((0, 2)).norm())

    @property
    def tags(self) -> set[str]:
        """As for any data, but known before the recipe has said how records are cut."""
        first = self._first
        states = self.history > 0 or "initial" in first.views
        return tags_for(first.space, records=self.continuous, states=states, steady=first.steady)

    def load(self) -> Splits:
        found = self._found
        if self.folds and found.validation and found.test:
            raise InputError("The data has ready-made splits, so `folds` would do nothing.")
        if self.history:
            splits = self._from_frames()
        elif self.continuous:
            splits = self._from_records()
        else:
            splits = self._splits(self._by_sample(), as_samples)
        recordings = dict.fromkeys(x.recording for x in found.train + found.validation + found.test)
        units = joining.common_units(list(recordings))
        recordings |= dict.fromkeys(x.recording for part in found.named.values() for x in part)
        _print_notes([f"{x.file.path}: {note}" for x in recordings for note in x.notes])
        if self.history:
            units["initial"] = units["response"] + units.get("initial", [])
        wild = {stem(name): value for x in recordings for name, value in x.wild.items()}
        return replace(splits, units=units if any(map(any, units.values())) else {}, wild=wild)

    @property
    def _missing(self) -> list[str]:
        """The splits that have to be taken from the training data."""
        return [split for split in ("validation", "test") if not getattr(self._found, split)]

    @property
    def _in_time(self) -> bool:
        """Whether the missing splits are the ends of the records, and not whole ones."""
        few = len(by_experiment(self._found.train)) < 3
        return self.test_share < 1 and (few or self.split_in_time)

    def _by_sample(self) -> Parts:
        found = self._found
        if self.test_share == 1:
            every = found.train + found.validation + found.test
            return Parts(every, every, every)
        if not self._missing:
            return found
        groups = by_experiment(found.train)
        kept, validated, tested = (
            [segment for index in chosen for segment in groups[index]]
            for chosen in self.split(len(groups), test=not found.test)
        )
        train = kept + validated if found.validation else kept
        return Parts(train, found.validation or validated, found.test or tested, found.named)

    def _by_time(self, lead_in: int | None) -> Parts:
        if self.folds and self._missing:
            raise InputError("`folds` needs several samples, and this data is split in time.")
        found = self._found
        parts = Parts([], list(found.validation), list(found.test), found.named)
        shares = [getattr(self, f"{split}_share") for split in self._missing]
        for pieces in by_record(found.train):
            start, *ends = windows.split_in_time(pieces, shares) if shares else [pieces]
            parts.train += start
            for split, end in zip(self._missing, ends, strict=True):
                getattr(parts, split).extend(windows.led_in(x, pieces, lead_in) for x in end)
        return parts

    def _splits(
        self,
        parts: Parts,
        held_out: Callable[[Part], Samples],
        train: Callable[[Part], Samples] | None = None,
    ) -> Splits:
        first = self._first
        names = {
            role: [
                channel
                for view, name in zip(views, first.names[role], strict=True)
                for channel in view.channel_names(stem(name))
            ]
            for role, views in first.views.items()
        }
        if self.history:
            names["initial"] = names["response"] + names.get("initial", [])
        return Splits(
            (train or held_out)(parts.train),
            held_out(parts.validation),
            held_out(parts.test),
            first.spacing,
            names,
            more_tests={name: held_out(part) for name, part in parts.named.items()},
            spacings={name: part[0].recording.spacing for name, part in parts.named.items()},
        )

    def _from_frames(self) -> Splits:
        """Start each trajectory from its own first frames. Few or long ones are cut in time."""
        history = self.history
        if min(segment.length for segment in self._found.train) <= history:
            raise InputError(f"A `history` of {history} leaves no frame to predict.")
        cut = bool(self._in_time and self._missing)
        if (cut or self.window) and "initial" in self._first.views:
            raise InputError("A trajectory with an `initial` array cannot be cut in time.")
        parts = self._by_time(history) if cut else self._by_sample()
        if max(segment.length for segment in parts.train) <= history:
            raise InputError(f"A `history` of {history} leaves no frame to train on.")
        steps = self.window and self.window - 1
        if cut and not steps:
            ends = (getattr(parts, split) for split in self._missing)
            shortest = min(max(segment.length for segment in part) for part in ends)
            steps = max(1, min(shortest - history, _LONGEST_ROLLOUT))

        def started(part: Part, overlap: int = 1) -> Samples:
            if not steps:
                whole = [windows.from_measured_frames(segment, history) for segment in part]
                return as_samples(whole, history=history)
            length, stride = history + steps, max(1, steps // overlap)
            pieces = [x for s in part for x in windows.rollouts(s, length, history, stride)]
            return as_samples(pieces, history=history)

        return self._splits(parts, started, lambda part: started(part, self.overlap))

    def _from_records(self) -> Splits:
        """Cut records that may start in any state into windows, each with a warm-up."""
        found, first = self._found, self._first
        if "initial" in first.views or "forcing" not in first.views:
            raise InputError(
                f"{len(found.train)} sample(s) are too few to split, and only a record with "
                "`inputs` and no `initial`, or with a `history`, can be cut in time."
            )
        window, warm_up = self._window(found.train)
        lead_in = warm_up if first.space else max(warm_up, self.lead_in)
        in_time = self._in_time and bool(self._missing)
        parts = self._by_time(window and lead_in) if in_time else self._by_sample()
        ends = [getattr(parts, split) for split in self._missing if in_time]

        def held_out(part: Part) -> Samples:
            if any(part is end for end in ends):
                # A piece that follows a pause has nothing before it to lead in.
                part = [x._replace(lead=x.lead or min(warm_up, x.length // 4)) for x in part]
                known = min(self.known_outputs, *(x.lead for x in part)) if window else 0
            elif self.periodic:
                leads = [min(lead_in, x.length) for x in part]
                part = [x._replace(start=-n, lead=n) for x, n in zip(part, leads, strict=True)]
                known = 0
            else:
                known = min(self.known_outputs, *(x.length // 4 for x in part))
                part = [x._replace(lead=max(known, self.unscored)) for x in part]
            runs = [run for x in part for run in windows.runs(x, max(warm_up, known))]
            return as_samples(runs, known=known)

        train = parts.train
        if window:
            train = [w for x in train for w in windows.windows(x, window, warm_up, self.overlap)]
        return replace(
            self._splits(replace(parts, train=train), held_out, as_samples),
            warm_up=max(segment.lead for segment in train),
            records=[] if first.space else uncut(parts.train),
            periodic=self.periodic and not in_time,
        )

    def _window(self, records: Part) -> tuple[int | None, int]:
        """Return the window, or None for a record that is fitted whole, and the warm-up."""
        longest = max(records, key=lambda segment: segment.length)
        warm_up = self.warm_up
        if warm_up is None:  # From the first half, which trains under any usual split.
            half = longest._replace(stop=longest.start + max(longest.length // 2, 2))
            warm_up = 16 * (windows.memory(half) // 16 + 1)
        if self.window:
            return self.window, min(warm_up, self.window // 2)
        window, total = max(_SHORTEST_WINDOW, 4 * warm_up), sum(s.length for s in records)
        if total >= _FEWEST_WINDOWS * window or self.warm_up is not None:
            return window, min(warm_up, longest.length // 4)
        if self.overlap == 1 and len(records) == 1 and total <= 4 * _LONG:
            return None, 0
        window = max(min(longest.length, total // 4), 4)
        return window, min(warm_up, window // 3)


@rank_zero_only
def _print_notes(notes: list[str]) -> None:
    for note in notes[:_MOST_NOTES]:
        print(f"lfno: note: {note}", file=sys.stderr)
    if len(notes) > _MOST_NOTES:
        print(f"lfno: note: and {len(notes) - _MOST_NOTES} more like these.", file=sys.stderr)

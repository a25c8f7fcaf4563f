"""A file's arrays, by the roles that a user gives them: checked, and on an even grid."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.files.finding import NamesByRole
from datamodules.files.readers import ArrayFile
from datamodules.records import checks, mending, resampling, space, timing, units
from datamodules.records.clock import Clock
from datamodules.records.layout import Layout, parse_axes
from datamodules.records.reading import Reading, listed
from datamodules.records.time_axis import Grid
from datamodules.records.time_search import find_clock
from datamodules.records.views import View
from datamodules.records.wild import without_wild_readings
from lfno.core.grid import check_spacing
from lfno.data import ROLES, Units
from lfno.errors import InputError

_TIMED = ("forcing", "response")
_EXAMINED = 2**26  # Values in an array, up to which it is searched for gaps when it is opened.
_FINEST = 100  # Resampling may multiply the steps by this at most.


class Recording:
    """Samples on one grid. A table, or a vector, is one record, and a map has one time.

    What lay on either side of a pause comes end to end, and `edges` says where.
    """

    def __init__(
        self, file: ArrayFile, names: NamesByRole, reading: Reading, others: Sequence[str] = ()
    ) -> None:
        """Read the arrays in `names`. Those in `others` are not read, and are no coordinates."""
        self.file, self.names = file, names
        kinds = parse_axes(listed(reading.axes))
        self.steady = reading.steady
        self.views, self.clock, axes = self._arranged(reading, kinds, others)
        views = self._every_view
        self.leader = max(views, key=lambda view: (view.length > 0, len(view.sizes("space"))))
        self.samples = max(view.samples for view in views)
        self.space = max((view.sizes("space") for view in views), key=len)
        self.rows = max((view.length for view in self._timed), default=int(self.steady))
        """How many times the file has."""
        self.edges = [0, self.rows]
        shortest = 1 if self.steady or reading.model else 2
        checks.check_views(self.views, self.rows, axes_given=bool(kinds), shortest=shortest)

        self.grid, step, unit = timing.Timing(Grid(1.0), 1.0)
        if not self.steady:
            self.grid, step, unit = timing.settle(file, reading, self.clock, self.rows)
        self.notes = [*file.notes, *self.grid.notes]
        steps = [self._space_step(axis, index, reading) for index, axis in enumerate(axes)]
        self.spacing = check_spacing([self.grid.step, *steps], 1 + len(steps))
        self.axis_units = [unit, *(axis.unit if reading.units else None for axis in axes)]
        self.resampled = False
        """Whether its step is no longer that of the file."""
        self.wild: dict[str, float] = {}
        """For each array that had wild readings, the wildest. They count as missing."""
        self._blank_wild_readings()
        self._put_on_grid()
        self.resample(check_spacing(step, 1)[0])
        if reading.model and reading.units:
            self.convert(reading.model.units)

    @property
    def length(self) -> int:
        """The steps in each sample."""
        return self.edges[-1]

    @property
    def values_per_step(self) -> int:
        """How many numbers one sample has at one time."""
        return sum(
            view.channels * (math.prod(self.space) if role in _TIMED else 1)
            for role, views in self.views.items()
            for view in views
        )

    @property
    def size(self) -> int:
        """How many numbers it has in all."""
        return sum(view.size for view in self._every_view)

    @property
    def repeats(self) -> int:
        """How many samples in a row repeat one experiment: those of the later sample axes."""
        first, *later = self.leader.sizes("sample") or (1,)
        return math.prod(later) if first >= 3 else 1

    @property
    def units(self) -> Units:
        """By role and channel, and under "axes" for time and space."""
        by_role = {
            role: [view.unit for view in views for _ in range(view.channels)]
            for role, views in self.views.items()
        }
        return by_role | {"axes": self.axis_units}

    @cached_property
    def pieces(self) -> list[tuple[int, int, int]]:
        """The sample, start and stop of each piece with no pause and no long gap in an input."""
        usable = None
        for index, view in enumerate(self.views.get("forcing", ())):
            if view.sizes("space") or view.size > _EXAMINED:
                continue
            if not (missing := int(np.isnan(view.read()).sum())):
                continue
            values = mending.with_short_gaps_closed(view, self.edges).read()
            if closed := missing - int((gaps := np.isnan(values)).sum()):
                self.notes.append(f"{closed} missing value(s) of `{view.name}` are interpolated.")
            if closed < missing:
                self.notes.append(f"{missing - closed} step(s) with no `{view.name}` are left out.")
            self.views["forcing"][index] = view.holding(np.where(gaps, 0, values))
            usable = ~gaps.any(1) & (True if usable is None else usable)
        if usable is None:
            pieces = [(k, *x) for k in range(self.samples) for x in pairwise(self.edges)]
        else:
            pieces = list(mending.pieces(usable, self.edges))
        # An initial state says nothing about the state after a pause.
        return [piece for piece in pieces if piece[1] == 0 or "initial" not in self.views]

    @cached_property
    def measured(self) -> np.ndarray | None:
        """(sample, channel, time): where an output has any value. None if none is known missing."""
        if any(view.size > _EXAMINED for view in self.views["response"]) or self.steady:
            return None
        flags, missing = [], 0
        for view in self.views["response"]:
            gaps = np.isnan(view.read())
            missing += int(gaps.sum())
            flags.append(~gaps.all(tuple(range(3, gaps.ndim))))
        if missing:
            self.notes.append(f"{missing} missing output value(s) count as not measured.")
        return np.concatenate(flags, axis=1) if missing else None

    def convert(self, target: Mapping[str, Sequence[str | None]]) -> None:
        """Read in the `target` units from now on, wherever both they and its own are known."""
        for role, views in self.views.items():
            firsts = accumulate((view.channels for view in views), initial=0)
            for view, first in zip(views, firsts, strict=False):
                unit = next(iter(target.get(role, ())[first:]), None)
                if unit and view.unit and unit != view.unit:
                    subject = f"`{view.name}` in {self.file.path}"
                    view.conversion = units.conversion(view.unit, unit, subject)
                    self.notes.append(f"`{view.name}` is converted from {view.unit} to {unit}.")
                    view.unit = unit
        spacing = list(self.spacing)
        for axis, unit in list(enumerate(target.get("axes", ())))[1 : len(spacing)]:
            subject = f"Space axis {axis} of {self.file.path}"
            spacing[axis] *= units.conversion(self.axis_units[axis], unit, subject).scale
            self.axis_units[axis] = self.axis_units[axis] and (unit or self.axis_units[axis])
        self.spacing = tuple(spacing)

    def resample(self, step: float) -> None:
        """Change the step in time."""
        ratio = step / self.spacing[0]
        if ratio < 1 / _FINEST:
            raise InputError(
                f"Resampling {self.file.path} from a step of {self.spacing[0]:g} to {step:g} would "
                f"make {1 / ratio:,.0f} steps of each."
            )
        if not math.isclose(ratio, 1, rel_tol=1e-9) and self._timed:
            self._change_series(lambda _, view: mending.at_step(view, self.edges, ratio))
            lengths = (resampling.steps_after(b - a, ratio) for a, b in pairwise(self.edges))
            self.edges, self.resampled = list(accumulate(lengths, initial=0)), True
            self.notes.append(f"It is resampled from a step of {self.spacing[0]:g} to {step:g}.")
        self.spacing = (step, *self.spacing[1:])

    def read(
        self,
        samples: np.ndarray | slice = slice(None),
        times: slice = slice(None),
        roles: Sequence[str] = ROLES,
    ) -> dict[str, Tensor]:
        """Return each role's arrays, joined along the channels, and spread to the fullest one."""
        _ = self.pieces  # Finding them closes the inputs' short gaps.
        numbers, tensors = np.arange(self.samples)[samples], {}
        for role, views in self.views.items():
            if role not in roles:
                continue
            steps = times if role in _TIMED else slice(1)
            length = len(range(self.length)[times]) if role in _TIMED else 1
            space = max((view.sizes("space") for view in views), key=len)
            parts = []
            for view in views:
                values = view.read(samples if view.samples > 1 else slice(None), steps)
                checks.check_values(self.file, view, role, values, numbers, steps.start or 0)
                grid = (length if view.length else 1, *(view.sizes("space") or [1] * len(space)))
                tensor = torch.from_numpy(np.require(values, requirements="W"))
                tensor = tensor.view(-1, view.channels, *grid)
                parts.append(tensor.expand(len(numbers), -1, length, *space))
            joined = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0].contiguous()
            tensors[role] = joined if role in _TIMED else joined[:, :, 0]
        return tensors

    @property
    def _every_view(self) -> list[View]:
        return [view for views in self.views.values() for view in views]

    @property
    def _timed(self) -> list[View]:
        return [view for role in _TIMED for view in self.views.get(role, ()) if view.length]

    def _arranged(
        self, reading: Reading, kinds: list[str], others: Sequence[str]
    ) -> tuple[dict[str, list[View]], Clock | None, list[space.Axis]]:
        """Find the time and the space axes, and by their sizes the axes of each array."""
        file, arrays = self.file, _arrays(self.file, self.names)
        taken = {file.find([name]) or name for name in [*others, *(name for _, name in arrays)]}
        sizes = {size for array in arrays.values() for size in array.shape}
        lengths = sizes | {size + 1 for size in sizes} if set(self.names) & set(_TIMED) else set()
        clock = None if self.steady else find_clock(file, reading, taken, lengths)
        axes = space.find_axes(file, reading, taken, sizes)
        time = None
        if clock and len(clock.times) > 1 and not file.is_table:
            time = clock.name, len(clock.times)
        layout = Layout(kinds, [time, *(axis.coordinate for axis in axes)], reading.model)
        views = layout.arrange(arrays)
        for role, own in views.items():
            known = reading.model.names.get(role, []) if reading.model else []
            all_complex = bool(known) and all(x.endswith((".real", ".imag")) for x in known)
            for view in own:
                view.unit = units.unit_of(file, view.name) if reading.units else None
                view.paired = all_complex or view.has_imaginary_part()
        return views, clock, axes

    def _space_step(self, axis: space.Axis, index: int, reading: Reading) -> float:
        if axis.step is not None:
            return axis.step
        model = reading.model
        if self.steady and self.space:  # A map covers its domain, at whatever resolution.
            return (model.extent[1 + index] if model else 1.0) / self.space[index]
        if model is None:
            raise InputError(
                f"{self.file.path} has no coordinate for space axis {index + 1}. Give "
                "`--data.spacing` one step for each axis, time first."
            )
        self.notes.append(
            f"Space axis {index + 1} has no coordinate, so its training step is used."
        )
        return model.spacing[1 + index]

    def _blank_wild_readings(self) -> None:
        for role in _TIMED:
            inputs = self.views.get("forcing", []) if role == "response" else None
            for index, view in enumerate(self.views.get(role, ())):
                may_have_gaps = role == "response" or not view.sizes("space")
                if self.steady or not (may_have_gaps and view.length and view.size <= _EXAMINED):
                    continue
                self.views[role][index], wildest = without_wild_readings(view, inputs=inputs)
                if wildest is not None:
                    self.wild[view.name] = wildest
                    self.notes.append(f"Wild readings of `{view.name}` count as missing.")

    def _put_on_grid(self) -> None:
        grid = self.grid
        if not grid.stretches or not self._timed:
            return
        self._change_series(lambda role, view: mending.on_grid(view, grid, role))
        self.edges = list(accumulate((x.length for x in grid.stretches), initial=0))
        if pauses := len(grid.stretches) - 1:
            first = self.file.place(grid.stretches[1].rows[0])
            self.notes.append(f"It is split at {pauses} pause(s), the first before {first}.")

    def _change_series(self, change: Callable[[str, View], View]) -> None:
        for role in set(_TIMED) & set(self.views):
            self.views[role] = [change(role, x) if x.length else x for x in self.views[role]]


def _arrays(file: ArrayFile, names: NamesByRole) -> dict[tuple[str, str], Any]:
    """Return the arrays by role and name. A table's series are padded to one length."""
    arrays = {(role, name): file[name] for role in names for name in names[role]}
    outputs = {file.key(name) for name in names.get("response", ())}
    for name in names.get("forcing", []) + names.get("parameters", []):
        if file.key(name) in outputs:
            raise InputError(f"`{name}` cannot be both an input and an output.")
    if not file.is_table:
        return arrays
    length = max((len(x) for (role, _), x in arrays.items() if role in _TIMED), default=0)
    for (role, name), column in arrays.items():
        if role in _TIMED:
            arrays[role, name] = mending.padded(column, length)
            continue
        if file.key(name) not in outputs:
            checks.check_constant(file, name, column)
        arrays[role, name] = column[:1]
    return arrays

"""Which axis of each array is which: as the user says, or as the sizes of the axes show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.records.views import ORDER, View
from lfno.data import DataSpec
from lfno.errors import InputError

_SPELLINGS = {"batch": "sample", "t": "time", "x": "space", "y": "space", "z": "space"}
# The axes that each role's array may lack, the likeliest first.
_WITHOUT: dict[str, list[tuple[str, ...]]] = {
    "response": [()],
    "forcing": [(), ("space",), ("time",)],
    "initial": [("time",), ()],
    "parameters": [("time",), ("time", "space")],
}
Arrays = Mapping[tuple[str, str], Any]
"""By role and name."""


def parse_axes(axes: Sequence[str]) -> list[str]:
    """Return the kind of each axis in an order such as `sample,x,time`."""
    kinds = [_SPELLINGS.get(axis.lower(), axis.lower()) for axis in axes]
    if kinds and (
        set(kinds) - set(ORDER) or kinds.count("time") > 1 or not {"time", "space"} & set(kinds)
    ):
        raise InputError(
            "`axes` may name `time` once, and any `sample`, `channel` and space axes (`x`, `y`, "
            f"`z` or `space`). It needs time or space; got {','.join(axes)}."
        )
    return kinds


@dataclass
class Layout:
    """What is known about the arrays' axes before their shapes are seen."""

    given: list[str]
    """The user's order, if any."""
    coordinates: list[tuple[str, int] | None]
    """For time and each space axis, the name and size of its coordinate, if it has one."""
    model: DataSpec | None = None

    def arrange(self, arrays: Arrays) -> dict[str, list[View]]:
        """Return each role's views, in the first order under which the arrays fit together."""
        keys = [key for key in arrays if key[0] == "response"]
        leader = (
            min(keys, key=lambda key: len(arrays[key].shape))
            if keys
            else max(arrays, key=lambda key: (key[0] == "forcing", len(arrays[key].shape)))
        )
        first_fault = None
        for order in self._orders():
            for view in self._views(order, *leader, arrays):
                try:
                    self._check_coordinates(view)
                    views = self._beside(view, leader, order, arrays)
                    self._check_is_settled(view, order, views)
                except InputError as fault:
                    first_fault = first_fault or fault
                else:
                    return views
        raise first_fault or self._misfit(leader[1], arrays[leader])

    def _orders(self) -> list[list[str]]:
        if self.given:
            return [self.given, [axis for axis in self.given if axis != "sample"]]
        space = ["space"] * (len(self.coordinates) - 1)
        orders = [["channel", "time", *space], ["time", *space, "channel"], [*space, "time"]]
        # With no space, only one record is looked for in another order than the standard one.
        batches = orders if space else orders[:1]
        return [["sample", *order] for order in batches] + orders

    def _views(self, order: list[str], role: str, name: str, arrays: Arrays) -> list[View]:
        """Return each way of seeing an array that has the right number of axes, likeliest first."""
        array, views = arrays[role, name], []
        for absent in _WITHOUT[role]:
            axes = [axis for axis in order if axis not in absent]
            if role != "forcing" or "time" in axes or "space" in axes:
                forms = _with_rank(axes, tuple(array.shape), shared=role == "parameters")
                views += [View(name, array, form) for form in forms]
        if self.model and role in ("initial", "parameters"):
            wanted, alone = self.model.channels(role), [x for x, _ in arrays].count(role) == 1
            views.sort(key=lambda x: x.channels != wanted if alone else x.channels > wanted)
        elif role == "initial" and _holds_a_response(name, arrays):
            views.sort(key=lambda view: not view.length)
        return views

    def _beside(
        self, leader: View, key: tuple[str, str], order: list[str], arrays: Arrays
    ) -> dict[str, list[View]]:
        views: dict[str, list[View]] = {}
        for role, name in arrays:
            candidates = self._views(order, role, name, arrays)
            fitting = [view for view in candidates if _fits(view, leader, role)]
            if (role, name) != key and not fitting:
                raise _mismatch(name, arrays[role, name], leader)
            views.setdefault(role, []).append(leader if (role, name) == key else fitting[0])
        return views

    def _check_coordinates(self, leader: View) -> None:
        sizes = [leader.length, *leader.sizes("space")]
        for axis, (coordinate, size) in enumerate(zip(self.coordinates, sizes, strict=False)):
            # PDEBench stores one more time than it has frames.
            if coordinate and size and coordinate[1] not in (size, size + (axis == 0)):
                raise InputError(
                    f"`{coordinate[0]}` has {coordinate[1]} points, but `{leader.name}` has {size} "
                    f"along {'space' if axis else 'time'}. Give its axis order with `--data.axes`."
                )

    def _check_is_settled(self, leader: View, order: list[str], views: dict[str, Any]) -> None:
        """Refuse an order other than the standard one, unless the sizes leave no doubt."""
        if self.given or order == self._orders()[0]:
            return
        timed = [view for role in views.values() for view in role if view.length]
        may_be_samples = len(timed) > 1 and len({view.array.shape for view in timed}) == 1
        if (may_be_samples and not leader.sizes("space")) or (
            leader.length in (*leader.sizes("space"), *leader.sizes("channel"))
        ):
            raise self._misfit(leader.name, leader.array)

    def _misfit(self, name: str, array: Any) -> InputError:
        return InputError(
            f"`{name}` is shaped {tuple(array.shape)}, which does not fit the axes "
            f"({', '.join(self._orders()[0])}). Give its order with `--data.axes`, and one "
            "`--data.spacing` for time and each space axis."
        )


def _with_rank(axes: list[str], shape: tuple[int, ...], *, shared: bool) -> Iterator[list[str]]:
    """Yield the forms of an order that have one entry for each axis of a shape.

    One channel needs no axis, and a vector's components may come last with none. An array that
    is `shared` by all samples needs no sample axis.
    """
    if "space" not in axes and math.prod(shape) == max(shape, default=1) and len(shape) <= 2:
        along = "time" if "time" in axes else "sample"  # MATLAB stores a vector as a matrix.
        long = shape.index(max(shape)) if shape else None
        if along in axes:
            yield [along if at == long else "channel" for at in range(len(shape))]
        if along == "time":
            return
    plain = [axis for axis in axes if axis != "channel"]
    forms = [plain, axes, [*plain, "channel"]] if plain in ([], ["sample"]) else [plain, axes]
    components = shape[len(plain) :]
    if set(components) == {axes.count("space")} and ("channel" not in axes[:-1]):
        forms.append([*plain, *["channel"] * len(components)])
    if shared:
        forms += [[axis for axis in form if axis != "sample"] for form in forms]
    yield from (form for form in forms if len(form) == len(shape))


def _fits(view: View, leader: View, role: str) -> bool:
    shared = role == "parameters" and view.samples == 1
    return (
        (view.samples == leader.samples or shared)
        and view.length in (0, leader.length or view.length)
        and view.sizes("space") in ((), leader.sizes("space") or view.sizes("space"))
    )


def _holds_a_response(name: str, arrays: Arrays) -> bool:
    """Say whether an initial array is a whole trajectory: an output, or shaped like such a one."""
    outputs = [array for (role, _), array in arrays.items() if role == "response"]
    starts = [array for (role, _), array in arrays.items() if role == "initial"]
    shape = arrays["initial", name].shape
    return any(
        start.shape == output.shape == shape and _same_start(start, output)
        for start in starts
        for output in outputs
    )


def _same_start(one: Any, other: Any) -> bool:
    corner = tuple(slice(8) for _ in one.shape)
    return bool(np.array_equal(one[corner], other[corner], equal_nan=True))


def _mismatch(name: str, array: Any, leader: View) -> InputError:
    one, other = tuple(array.shape), tuple(leader.array.shape)
    hint = " One of them looks transposed." if sorted(one) == sorted(other) else ""
    return InputError(
        f"`{name}` is shaped {one} and `{leader.name}` {other}: they must have the same samples "
        f"and the same grid.{hint}"
    )

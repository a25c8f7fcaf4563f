"""What every case of the suite is made of: plain arrays, already split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

Array = np.ndarray
KNOWN = 50  # The outputs that may set a model's state, by nonlinearbenchmark.org's rule.
VALIDATION_SHARE = 0.1  # What an ordinary fit holds out.


@dataclass(frozen=True)
class Record:
    """One trajectory. Its signals are (channel, time, *space)."""

    forcing: Array | None
    response: Array
    """As measured. NaN means that it was not."""
    clean: Array | None = None
    """The response without noise or faults, where that is known. No model may see it."""
    initial: Array | None = None
    """(channel, *space)"""
    known: int = 0
    """The first steps, whose response a model may read to set its state. They are not scored."""
    warm_up: int = 0
    """The first steps that are not scored, if there are more than the known ones."""

    @property
    def steps(self) -> int:
        return self.response.shape[1]

    @property
    def truth(self) -> Array:
        return self.response if self.clean is None else self.clean

    @property
    def scored(self) -> slice:
        return slice(max(self.known, self.warm_up), None)

    def cut(self, start: int, stop: int | None = None) -> "Record":
        """Return a stretch of time."""
        signals = {"forcing": self.forcing, "response": self.response, "clean": self.clean}
        parts = {name: x[:, start:stop] for name, x in signals.items() if x is not None}
        return replace(self, **parts)


@dataclass(frozen=True)
class Case:
    """One problem to fit."""

    train: list[Record]
    validation: list[Record]
    tests: dict[str, list[Record]]
    spacing: tuple[float, ...]
    """The step in time, then along each space axis."""
    unit: tuple[str, float] = ("", 1.0)
    """The unit of the published RMS errors, and how many of it make one unit of the data."""
    free_offset: bool = False
    """Whether the data leaves a constant in the response open, so that scores ignore one."""
    facts: dict[str, object] = field(default_factory=dict)
    """What is true of a simulated plant, such as its `delay` or `frequencies`."""

    @property
    def continuous(self) -> bool:
        """Whether these are a rig's long records, which may start in any state."""
        return self.validation[0].known > 0

    @property
    def held_out(self) -> dict[str, list[Record]]:
        return {"validation": self.validation, **self.tests}


def rig_record(forcing: Array, response: Array, clean: Array | None = None) -> Record:
    """Return a rig's record, from signals that need no axis for a single channel."""
    signals = [None if x is None else np.atleast_2d(x) for x in (forcing, response, clean)]
    return Record(*signals, known=KNOWN)


def split_in_time(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Return the records' starts, to train on, and their ends, to validate on.

    An end begins early by its known outputs, so each step is either fitted or scored.
    """
    train, validation = [], []
    for record in records:
        edge = round((1 - VALIDATION_SHARE) * record.steps)
        train.append(record.cut(0, edge))
        validation.append(record.cut(edge - record.known))
    return train, validation


def split_by_sample(records: list[Record]) -> tuple[list[Record], list[Record]]:
    """Return the first records, to train on, and the last, to validate on."""
    count = max(1, round(VALIDATION_SHARE * len(records)))
    return records[:-count], records[-count:]


def unstack(response: Array, **others: Array) -> list[Record]:
    """Return a record for each sample of arrays that are (sample, channel, ...)."""
    return [
        Record(**{"forcing": None, "response": own} | {name: x[k] for name, x in others.items()})
        for k, own in enumerate(response)
    ]


def stack(records: Sequence[Record], *roles: str) -> dict[str, Array]:
    """Return those of the roles that the records have, as (sample, channel, ...)."""
    present = [role for role in roles if getattr(records[0], role) is not None]
    return {role: np.stack([getattr(record, role) for record in records]) for role in present}

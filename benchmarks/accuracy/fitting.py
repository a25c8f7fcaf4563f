"""Fitting a case with lfno, through the documented interface that every release shares."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

import lfno
from accuracy.case import Array, Case, Record, stack
from accuracy.scores import mode_errors

INPUTS = ("forcing", "initial")
lfno_fit = lfno.fit  # The name loads on first use, which must not count in a fit's time.


def _write(case: Case, records: Sequence[Record], folder: Path) -> str:
    """Write each of a rig's records to a file of its own, and other samples to one."""
    folder.mkdir()
    files = [[record] for record in records] if case.continuous else [records]
    for index, samples in enumerate(files):
        np.savez(folder / f"{index}.npz", **stack(samples, *INPUTS, "response"))
    return str(folder)


class Fitted:
    """An operator, fitted with its default recipe and loaded from its run folder."""

    def __init__(
        self, case: Case, operator: str, seed: int, folder: Path, more: dict | None = None
    ) -> None:
        space = ["x", "y", "z"][: len(case.spacing) - 1]
        options = {
            "seed_everything": seed,
            "data.path": _write(case, case.train, folder / "a"),
            "data.validation_path": _write(case, case.validation, folder / "b"),
            # A fit needs a test split, or it takes one from training. It never sees the real ones.
            "data.test_path": _write(case, case.validation, folder / "c"),
            "data.spacing": list(case.spacing),
            "data.axes": ",".join(["sample", "channel", "time", *space]),
            "data.known_outputs": case.validation[0].known,
            "trainer.logger": False,
        } | (more or {})
        fitted = lfno_fit(task="file", operator=operator, run_dir=folder / "run", options=options)
        self.metrics, self.facts = fitted.metrics, case.facts
        self.surrogate = lfno.load(folder / "run")

    def notes(self) -> dict[str, object]:
        """Return what the fit says of itself, and how far its modes are from any true ones."""
        notes = {key: self.metrics[key] for key in ("verdict", "findings") if key in self.metrics}
        if "frequencies" in self.facts:
            with suppress(lfno.LfnoError):  # Not every model has a linearisation.
                poles = np.linalg.eigvals(lfno.linearise(self.surrogate).A)
                notes |= mode_errors(poles, self.facts["frequencies"], self.facts["damping"])
        return notes

    def predict(self, records: Sequence[Record]) -> list[Array]:
        """Return free runs, from no more outputs than the records allow."""
        inputs, known = stack(records, *INPUTS), records[0].known
        if known and self.surrogate.takes_measured:
            inputs["measured"] = np.stack([record.response[:, :known] for record in records])
        with warnings.catch_warnings(action="ignore", category=lfno.ExtrapolationWarning):
            return list(self.surrogate.predict(**inputs, steps=records[0].steps))

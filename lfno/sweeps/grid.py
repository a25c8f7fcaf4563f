"""The study of a grid, whose fits have names, so that it can be run in parts and can grow."""

import json
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock
from optuna.trial import FrozenTrial, Trial

from lfno.options import from_python_spellings
from lfno.reporting.run import Run
from lfno.runs.request import Request
from lfno.sweeps.study import Job, Outcome, Study

_FINISHED = Outcome("finished", 0.0)  # A grid ranks nothing, but Optuna needs a value.


class Grid(Study):
    """Visits each of `fits` once. Unlike a sweep, it tries a failed fit again.

    `conflicts` lists the folders that it passed over, since they were fitted with other options.
    """

    def __init__(self, folder: Path, fits: dict[str, Request]) -> None:
        super().__init__(folder / ".grid")
        self.fits = fits
        self.conflicts: list[Path] = []
        with self.turn():
            self._import_format_1()
        self._jobs = self._visit()

    def claim(self) -> Job | None:
        return next(self._jobs, None)

    def result(self, job: Job) -> Outcome:
        return _FINISHED

    def _visit(self) -> Iterator[Job]:
        for number, (name, request) in enumerate(self.fits.items(), start=1):
            print(f"[{number}/{len(self.fits)}] {name}", flush=True)
            if not (lock := self.try_lock(name)):
                print("another process is fitting it")
            elif job := self._job(name, request, lock):
                yield job
            else:
                lock.release()

    def _job(self, name: str, request: Request, lock: BaseFileLock) -> Job | None:
        run, earlier = Run(self.folder / name), self._latest(name)
        is_same = earlier is not None and earlier.user_attrs["request"] == _described(request)
        if run.folder.exists() and not is_same:
            self.conflicts.append(run.folder)
            return None
        if earlier and is_same and not earlier.state.is_finished():
            return Job(self.reopened(earlier), request, run, lock)
        if run.metrics.exists():
            print("finished already")
            return None
        return Job(self._ask(name, request), request, run, lock)

    def _latest(self, name: str) -> FrozenTrial | None:
        return next((x for x in reversed(self.trials()) if x.user_attrs.get("name") == name), None)

    def _ask(self, name: str, request: Request) -> Trial:
        trial = self.optuna.ask()
        trial.set_user_attr("request", _described(request))
        trial.set_user_attr("name", name)  # Last, since it makes the trial count.
        return trial

    def _import_format_1(self) -> None:
        """Enter the fits that each had a JSON note of their presets and words."""
        for note in sorted(self.records.glob("*.json")):
            if not self._latest(note.stem):
                chosen, words = json.loads(note.read_bytes())
                trial = self._ask(note.stem, Request(chosen).with_words(words))
                if Run(self.folder / note.stem).metrics.exists():
                    self.record(trial, _FINISHED)


def _described(request: Request) -> list[object]:
    """Return what tells two fits apart, however their numbers and lists are spelled."""
    return [request.chosen, from_python_spellings(request.words())]

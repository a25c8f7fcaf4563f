"""Other processes that take some of a search's jobs. Who does a job never changes its result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol


class Line(Protocol):
    """A connection to one other process, for objects that can be pickled."""

    def send(self, message: Any) -> None:
        """Send a message."""

    def recv(self) -> Any:
        """Wait for a message."""


@dataclass
class Hand:
    """One other process."""

    line: Line
    data: Any = None
    """What it was last sent, and keeps from job to job."""

    def do[T](self, job: Callable[[Any], T], data: Any) -> T:
        """Return job(data). The same data is sent only once."""
        self.line.send((job, None if data is self.data else data))
        self.data = data
        result, error = self.line.recv()
        if error is not None:
            raise error
        return result


class Crew:
    """Lends its hands to threads. Each of the processes must be running `serve`."""

    def __init__(self, lines: Sequence[Line] = ()) -> None:
        self.size, self._idle = len(lines), SimpleQueue[Hand]()
        for line in lines:
            self._idle.put(Hand(line))

    @contextmanager
    def idle_hand(self) -> Iterator[Hand | None]:
        """Borrow a hand, if any is idle."""
        try:
            hand = self._idle.get_nowait()
        except Empty:
            hand = None
        try:
            yield hand
        finally:
            if hand is not None:
                self._idle.put(hand)

    def dismiss(self) -> None:
        """End each process's `serve`, once its job is done."""
        for _ in range(self.size):
            self._idle.get().line.send(None)


def serve(line: Line) -> None:
    """Do jobs until dismissed."""
    data = None
    for job, new in iter(line.recv, None):
        data = data if new is None else new
        try:
            result = job(data)
        except Exception as error:
            line.send((None, error))
        else:
            line.send((result, None))

"""What lfno raises and warns about. The command line prints these without a traceback."""


class LfnoError(Exception):
    """A failure whose message tells the user its cause."""


class InputError(LfnoError, ValueError):
    """An option, array or file that cannot be used as given."""


class DivergenceError(LfnoError, ArithmeticError):
    """A loss, a prediction or a simulation that stopped being finite."""


class LeftBallError(DivergenceError):
    """A field that grew past what its operator can follow.

    `time` is when, and `blow_up` the time that its growth points to, or None. `response` is that
    sample's prediction, at the times before.
    """

    def __init__(
        self, message: str, time: float = 0.0, blow_up: float | None = None, response: object = None
    ) -> None:
        super().__init__(message)
        self.time, self.blow_up, self.response = time, blow_up, response


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with a message that says how to go on."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class ExtrapolationWarning(UserWarning):
    """A prediction left the range seen in training."""


class FailedModelWarning(UserWarning):
    """A prediction came from a model whose fit had the verdict `failed`."""

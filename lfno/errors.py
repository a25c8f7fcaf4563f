"""What lfno raises and warns about. The command line prints these without a traceback."""


class LfnoError(Exception):
    """A failure whose message tells the user its cause."""


class InputError(LfnoError, ValueError):
    """An option, array or file that cannot be used as given."""


class DivergenceError(LfnoError, ArithmeticError):
    """A loss, a prediction or a simulation that stopped being finite."""


class ExtrapolationWarning(UserWarning):
    """A prediction left the range seen in training."""

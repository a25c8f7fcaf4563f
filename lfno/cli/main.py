"""Choosing a command, and turning failures into one line. It imports nothing heavy."""

import atexit
import gc
import io
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from lfno import __version__
from lfno.cli.words import take_choices
from lfno.errors import Interrupted, LfnoError
from lfno.options import from_python_spellings
from lfno.runs import presets
from lfno.sources import OUR_PACKAGES

# Torch reports this as a RuntimeError, in words that depend on the device.
_OUT_OF_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory|bad_alloc")
COMMANDS = {
    "fit": "Train an operator, test its best checkpoint, and write a run folder.",
    "test": "Score a run on its test split, or on other data.",
    "predict": "Apply a run to the inputs in a file.",
    "inspect": "Show what a run has learned: modes, poles, and the parts of a response.",
    "export": "Write a run as C, as an FMU or as ONNX, checked against its predictions.",
    "construct": "Build an operator for a parabolic equation to a tolerance, with no training.",
    "compare": "Tabulate and plot several runs, as an HTML report.",
    "grid": "Fit a grid of tasks, operators and seeds, skipping finished runs.",
    "sweep": "Run a W&B sweep file locally, with no account.",
    "dashboard": "Save a W&B view that compares learning curves and errors.",
    "generate": "Simulate a task and write its arrays to a file.",
}


def main(arguments: list[str] | None = None) -> None:
    """Run `lfno`."""
    is_program = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack ∂, or a column's name.
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            _run(arguments, _import_for_good if is_program else import_module)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        _fail("There is not enough memory. Choose a smaller operator, batch or data set.")
    except (LfnoError, OSError) as error:
        _fail(str(error))
    except Interrupted as stop:
        print(f"lfno: {stop}", file=sys.stderr)
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(130)


def _run(arguments: list[str], load: Callable[[str], ModuleType]) -> None:
    chosen, arguments = take_choices(from_python_spellings(arguments))
    if not arguments or arguments[0] in ("-h", "--help", "--version"):
        print(f"lfno {__version__}" if arguments == ["--version"] else _help())
    elif arguments[0] in COMMANDS:
        sys.path.append(str(Path.cwd()))  # Last, so that a user's modules cannot hide ours.
        load(f"lfno.cli.{arguments[0]}").run(chosen, arguments[1:])
    else:
        _fail(f"There is no command {arguments[0]!r}. Choose from: {', '.join(COMMANDS)}.")


def _import_for_good(module: str) -> ModuleType:
    """Imports leave no garbage, and walking torch's objects would cost the collector seconds."""
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_leave_quietly)


def _leave_quietly() -> None:
    """Triton, which Lightning imports, lists each of its frozen types as a leak at the end."""
    if "triton" in sys.modules:
        gc.unfreeze()


def _show_warning(
    usual: Callable[..., None], message: Any, category: type[Warning], filename: str, *place: Any
) -> None:
    """Print one of our own warnings as a line, and leave other packages' as they are."""
    homes = [Path(__file__).parents[2] / package for package in OUR_PACKAGES]
    is_ours = category.__module__.partition(".")[0] in OUR_PACKAGES
    if is_ours or any(Path(filename).is_relative_to(home) for home in homes):
        print(f"lfno: warning: {message}", file=sys.stderr)
    else:
        usual(message, category, filename, *place)


def _fail(message: str) -> NoReturn:
    print(f"lfno: error: {message}", file=sys.stderr)
    sys.exit(1)


def _help() -> str:
    commands = [f"  {name:11}{summary}" for name, summary in COMMANDS.items()]
    choices = [f"  --{kind:10}{', '.join(presets.available(kind))}" for kind in presets.KINDS]
    usage = ["usage: lfno COMMAND [options]", "", "Learn how a dynamical system responds.", ""]
    ending = ["", "Try `lfno fit --task duffing_c05`, or `lfno COMMAND --help` for every option."]
    return "\n".join([*usage, "commands:", *commands, "", "presets:", *choices, *ending])

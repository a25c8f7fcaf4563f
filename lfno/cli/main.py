"""Choosing a command, and turning failures into one line. It imports nothing heavy."""

import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from lfno import __version__
from lfno.cli import presets
from lfno.errors import Interrupted, LfnoError
from lfno.options import from_python_spellings

COMMANDS = {
    "fit": "Train an operator, test its best checkpoint, and write a run folder.",
    "test": "Score a run on its test split, or on other data.",
    "predict": "Apply a run to the inputs in a file.",
    "inspect": "Show what a run has learned: modes, poles, and the parts of a response.",
    "construct": "Build an operator for a parabolic equation to a tolerance, with no training.",
    "compare": "Tabulate and plot several runs, as an HTML report.",
    "grid": "Fit a grid of tasks, operators and seeds, skipping finished runs.",
    "sweep": "Run a W&B sweep file locally, with no account.",
    "dashboard": "Save a W&B view that compares learning curves and errors.",
    "generate": "Simulate a task and write its arrays to a file.",
}


def main(arguments: list[str] | None = None) -> None:
    """Run `lfno`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        chosen, arguments = presets.take_choices(from_python_spellings(arguments))
        if not arguments or arguments[0] in ("-h", "--help", "--version"):
            print(f"lfno {__version__}" if arguments == ["--version"] else _help())
        elif arguments[0] in COMMANDS:
            sys.path.append(str(Path.cwd()))  # Last, so that a user's modules cannot hide ours.
            import_module(f"lfno.cli.{arguments[0]}").run(chosen, arguments[1:])
        else:
            _fail(f"There is no command {arguments[0]!r}. Choose from: {', '.join(COMMANDS)}.")
    except (LfnoError, OSError) as error:
        _fail(str(error))
    except Interrupted as stop:
        print(f"lfno: {stop}", file=sys.stderr)
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(message: str) -> NoReturn:
    print(f"lfno: error: {message}", file=sys.stderr)
    sys.exit(1)


def _help() -> str:
    commands = [f"  {name:11}{summary}" for name, summary in COMMANDS.items()]
    choices = [f"  --{kind:10}{', '.join(presets.available(kind))}" for kind in presets.KINDS]
    usage = ["usage: lfno COMMAND [options]", "", "Learn how a dynamical system responds.", ""]
    ending = ["", "Try `lfno fit --task duffing_c05`, or `lfno COMMAND --help` for every option."]
    return "\n".join([*usage, "commands:", *commands, "", "presets:", *choices, *ending])

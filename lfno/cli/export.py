"""`lfno export RUN --format c --output plant`. It imports neither Lightning nor W&B."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import get_args

from lfno.cli.predict import load_run
from lfno.exporting.formats import Format, export, is_state_space

_KEPT = "picard"  # The folder in which `--operator auto` keeps its state-space model.


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Write a run as C, an FMU or ONNX, and say how well that matches `predict`."""
    given = _parser().parse_args(arguments)
    surrogate, _ = load_run(given.run)
    kept = given.run / _KEPT
    if given.format != "onnx" and not is_state_space(surrogate) and kept.is_dir():
        surrogate, _ = load_run(kept)
        verdict = surrogate.metrics.get("verdict", "unknown")
        print(
            f"lfno: note: the run's best model has no form in C, so this is the one in {kept}, "
            f"whose verdict is {verdict}.",
            file=sys.stderr,
        )
    result = export(surrogate, given.output, given.format, spacing=given.spacing, steps=given.steps)
    for file in result.files:
        print(f"{'written':20}{file}")
    print(f"{'time step':20}{result.spacing[0]:g} {surrogate.spec.unit('axes', 0) or ''}".rstrip())
    if result.lag:
        print(f"{'lag':20}the outputs come {result.lag} sample(s) later than those of `predict`")
    if result.difference is None:
        sources = ", and the FMU holds only its sources" if given.format == "fmu" else ""
        print(f"{'not checked':20}there is no C compiler{sources}. Set CC to name one")
    else:
        print(
            f"{'checked':20}differs from `predict` by {result.difference:.1g} of an output's size"
        )


def _parser() -> ArgumentParser:
    parser = ArgumentParser("lfno export")
    parser.add_argument("run", type=Path, help="a run folder or a checkpoint")
    parser.add_argument(
        "--format",
        choices=get_args(Format),
        required=True,
        help="c or fmu for `picard` with no space axis; onnx for a neural operator",
    )
    parser.add_argument(
        "--output", type=Path, required=True, help="for C a folder, which names it; else a file"
    )
    parser.add_argument(
        "--spacing",
        type=float,
        nargs="+",
        help="the time step, then any in space, if not the fit's",
    )
    parser.add_argument("--steps", type=int, help="for ONNX, a record's length, if not the fit's")
    return parser

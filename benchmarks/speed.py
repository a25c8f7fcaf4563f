"""Every speed figure, each timed in turn with its baseline.

pip install '.[benchmark]'
python benchmarks/speed.py [SECTION ...] [--device cuda]
"""

import argparse
import os
import platform
import re
import tempfile
import warnings
from functools import partial
from pathlib import Path

import torch
from llvmlite import binding
from sections import cores, operators, program, recipes, records, scaling, solvers, streams
from timing import seconds_of

from lfno.training.allocator import keep_freed_memory

SECTIONS = {
    "cores": cores.cores,
    "first": cores.first,
    "fit": program.fit,
    "paper": operators.paper,
    "fno": operators.fno,
    "solvers": solvers.solvers,
    "scaling": scaling.scaling,
    "streams": streams.streams,
    "generation": solvers.generation,
    "sizes": operators.sizes,
    "startup": program.startup,
    "reading": program.reading,
    "records": records.records,
    "compiled": operators.compiled,
    "recipes": recipes.recipes,
}
ONLY_WHEN_NAMED = ("recipes",)  # It takes half an hour.


def main() -> None:
    """Print a table for each section."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    usual = [name for name in SECTIONS if name not in ONLY_WHEN_NAMED]
    parser.add_argument("sections", nargs="*", default=usual, help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    keep_freed_memory()  # As `lfno fit` does. Every baseline runs in this process, so has it too.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    hardware = torch.cuda.get_device_name(given.device) if given.device.type == "cuda" else _cpu()
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"LFNO_CACHE_DIR": folder, "WANDB_MODE": "offline"}
        for name in given.sections:
            print(f"\n## {name}: {SECTIONS[name].__doc__.splitlines()[0]}", flush=True)
            torch.manual_seed(0)
            print(f"({seconds_of(partial(SECTIONS[name], given.device)):.0f} s)", flush=True)


def _cpu() -> str:
    """Name the CPU. A virtual machine gives only its make, so LLVM adds the generation."""
    make = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{make[0] if make else platform.machine()} ({binding.get_host_cpu_name()})"


if __name__ == "__main__":
    main()

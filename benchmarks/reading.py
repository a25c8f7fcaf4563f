"""Time and peak memory from a table of timestamps, force and position to a data module's splits.

    python benchmarks/reading.py [ROWS ...]

Each size is read in a process of its own, so the peak includes the imports. Linux only.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.signal

from datamodules.files.writers import write_arrays

SIZES = 10**5, 10**6, 10**7


def write(path: Path, rows: int) -> None:
    """A first-order system at 1 kHz, with six decimals and ISO timestamps."""
    force = np.random.default_rng(0).normal(size=rows)
    position = scipy.signal.lfilter([0.1], [1, -0.9], force)
    stamps = np.datetime64("2026-01-01", "ms") + np.arange(rows)
    write_arrays(path, {"time": stamps, "force": force.round(6), "position": position.round(6)})


def peak_megabytes() -> float:
    """The most resident memory that this process has had."""
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kibibytes) * 1024 / 1e6


def measure(path: Path) -> None:
    """Load the table, and take the statistics that a fit needs."""
    from datamodules import FileData

    imports, start = peak_megabytes(), time.process_time()
    spec = FileData(path, inputs="force", outputs="position").spec
    print(
        f"{path.stem:>10} rows, step {spec.spacing[0]:g} s: {time.process_time() - start:.1f} s of "
        f"CPU, peak {peak_megabytes():.0f} MB, of which imports {imports:.0f} MB"
    )


def main(arguments: list[str]) -> None:
    """Write each size and measure it, or measure the one file that is named."""
    if arguments and arguments[0].endswith(".csv"):
        measure(Path(arguments[0]))
        return
    with tempfile.TemporaryDirectory() as folder:
        for rows in map(int, arguments or SIZES):
            write(path := Path(folder, f"{rows}.csv"), rows)
            subprocess.run([sys.executable, __file__, path], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])

"""The speed of a run's C export: `python benchmarks/exports.py RUN...`."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import lfno

FLAGS = "-std=c99", "-Wall", "-Wextra", "-Werror", "-O2"
PROGRAM = r"""
#include <math.h>
#include <stdio.h>
#include <time.h>
#include "plant.h"

enum { STEPS = 200000, DRAWN = 1000 };

int main(void) {
    static plant_state state;
    static double u[DRAWN][PLANT_INPUTS];
    double y[PLANT_OUTPUTS];
    for (int k = 0; k < DRAWN; k++)
        for (int c = 0; c < PLANT_INPUTS; c++) {
            const plant_channel input = plant_inputs[c];
            u[k][c] = input.low + (input.high - input.low) * (0.5 + 0.2 * sin(0.0628 * k + c));
        }
    plant_init(&state);
    const clock_t first = clock();
    plant_start(&state, u[0]);
    const clock_t started = clock();
    for (int k = 0; k < STEPS; k++) plant_step(&state, u[k % DRAWN], y);
    const double each = 1e6 * (clock() - started) / CLOCKS_PER_SEC / STEPS;
    printf("%.2f us a step, %.2f ms to start, %zu bytes of state", each,
           1e3 * (started - first) / CLOCKS_PER_SEC, sizeof state);
    return !isfinite(y[0]);
}
"""

for run in sys.argv[1:]:
    surrogate = lfno.load(run)
    operator = surrogate.operator
    with TemporaryDirectory() as name:
        folder = Path(name) / "plant"
        difference = lfno.export(surrogate, folder).difference
        (folder / "main.c").write_text(PROGRAM)
        subprocess.run(["cc", *FLAGS, "main.c", "plant.c", "-lm"], cwd=folder, check=True)
        timing = subprocess.check_output([folder / "a.out"], text=True)
    size = f"{len(operator.dynamics)} states, {len(operator.units)} units"
    form = f"{len(operator.members)} member(s) of {size}, {operator.interpolation}"
    print(f"{run}: {form}; differs by {difference:.1g}; {timing}")

"""From a test rig's CSV file to a prediction: `python examples/rig_csv.py`.

It writes the files that a rig would, into the current folder, and runs the commands on them.
"""

import shlex

import numpy as np
from scipy.integrate import solve_ivp

from lfno.cli.main import main


def record(path: str, seconds: float, seed: int) -> None:
    """Shake a stiffening spring, and save it with a title, units, semicolons and decimal commas."""
    rng, times = np.random.default_rng(seed), np.arange(0, seconds, 0.01)
    tones, phases = rng.uniform(2, 40, 30), rng.uniform(0, 7, 30)

    def force(t: np.ndarray) -> np.ndarray:
        return 40 * np.sin(np.multiply.outer(t, tones) + phases).sum(-1)

    def spring(t: np.ndarray, y: np.ndarray) -> list[float]:
        return [y[1], force(t) - 6 * y[1] - 300 * y[0] - 60 * y[0] ** 3]

    position = solve_ivp(spring, (0, seconds), [0.5, 0], t_eval=times, rtol=1e-7).y[0]
    rows = zip(times, force(times), position + rng.normal(0, 2e-3, len(times)), strict=True)
    with open(path, "w") as file:  # noqa: PTH123
        print("Shaker rig", "Time;Force;Position", "s;N;mm", sep="\n", file=file)
        for row in rows:
            print(";".join(f"{value:.5f}" for value in row).replace(".", ","), file=file)


record("rig.csv", 100, seed=0)
record("new.csv", 10, seed=1)
for command in (
    "fit --task file --data.path rig.csv --data.inputs force --data.outputs position "
    "--operator picard --run_dir logs/rig",
    "inspect logs/rig",
    "predict logs/rig --input new.csv --output response.csv",
):
    print(f"\n$ lfno {command}")
    main(shlex.split(command))

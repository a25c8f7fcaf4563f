"""The kernels' cache, threads and forks, on a small package of kernels in a process of its own."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.caching import _CacheLocator

from lfno.core.parallel import parallel_kernel

KERNELS = """
from lfno.core.dispatch import kernel
from lfno.core.parallel import parallel_kernel
from .helper import scaled

@kernel()
def apply(law, x):
    return law(x)

@parallel_kernel
def fill(part, parts, values):
    for index in range(part, len(values), parts):
        values[index] = scaled(1.0)

def shifted_by(shift):
    @kernel()
    def shifted(x):
        return x + shift
    return shifted
"""
HELPER = """
from lfno.core.dispatch import kernel
from lfno.core.parallel import parallel_kernel
from plant.constants import GAIN

@kernel()
def scaled(x):
    return GAIN * x

@parallel_kernel
def fill(part, parts, values):
    values[part] = 0
"""
CACHED = """
import numpy as np
from numba.core import event
from plant import helper
from plant.kernels import apply, fill, scaled, shifted_by
with event.install_recorder("numba:compile") as compiling:
    helper.fill(1, values := np.ones(1))
    fill(2, values)
print(int(bool(compiling.buffer)))
results = [apply(law, 1.0) for law in (scaled, shifted_by(10), shifted_by(20), scaled)]
print(values[0], *results, apply.stats.cache_hits.total(), apply.stats.cache_misses.total())
"""
SHARED = """
import multiprocessing, numpy as np, torch
from concurrent.futures import ThreadPoolExecutor
from plant.kernels import fill

def job(_):
    fill(2, values := np.zeros(200_000))
    return float(torch.from_numpy(values).mean())

with ThreadPoolExecutor(2) as threads:
    print(*set(threads.map(job, range(50))), job(0))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(job, [0]).get(60))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "plant").mkdir()
    for name, source in ("__init__", ""), ("kernels", KERNELS), ("helper", HELPER):
        (folder / "plant" / f"{name}.py").write_text(source)

    def run(script, gain, **environment):
        (folder / "plant" / "constants.py").write_text(f"GAIN = {gain}")
        threads = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2"}
        settings = os.environ | threads | environment
        command = [sys.executable, "-B", "-c", script]
        output = subprocess.check_output(command, cwd=folder, env=settings, timeout=200)
        return list(map(float, output.split()))

    return run


def test_a_kernel_is_kept_until_a_file_that_it_draws_on_changes(python):
    assert python(CACHED, gain=2) == [1, 2, 2, 11, 21, 2, 0, 3]
    assert python(CACHED, gain=2) == [0, 2, 2, 11, 21, 2, 3, 0]
    assert python(CACHED, gain=3) == [1, 3, 3, 11, 21, 3, 0, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_two_threads_and_a_forked_worker_all_get_the_result(python, layer):
    assert python(SHARED, gain=3, NUMBA_THREADING_LAYER=layer) == [3, 3, 3]


def test_a_kernel_leaves_the_callers_count_of_threads(python):
    script = "import numba, numpy, plant.kernels\nplant.kernels.fill(2, numpy.zeros(9))\n"
    assert python(script + "print(numba.get_num_threads())", gain=3, NUMBA_NUM_THREADS="4") == [4]


def number_the_parts(part, parts, numbers, size):
    numbers[part] = np.zeros(size)[0] + 10 * parts + part


def test_parts_run_with_nowhere_to_write_and_report_a_lack_of_memory(monkeypatch):
    def read_only(locator):
        raise PermissionError

    monkeypatch.setattr(_CacheLocator, "ensure_cache_path", read_only)
    numbers, run = np.zeros(3), parallel_kernel(number_the_parts)
    run(3, numbers, 1)
    assert numbers.tolist() == [30, 31, 32]
    with pytest.raises(MemoryError):
        run(3, numbers, 2**58)
    assert numba.get_num_threads() == numba.config.NUMBA_NUM_THREADS

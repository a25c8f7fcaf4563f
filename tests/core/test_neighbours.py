import os
import subprocess
import sys
import threading
import time

import pytest
import torch

import lfno
from lfno.core import neighbours
from lfno.core.threads import threads_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_a_busy_process_is_seen():
    cores, spin = os.sched_getaffinity(0), "import time\nwhile time.process_time() < 0.3: pass"
    before = neighbours._seconds_of_others(cores)
    subprocess.run([sys.executable, "-c", spin], check=True)
    assert neighbours._seconds_of_others(cores) - before > 0.2


def allowed():
    with threads_for(2) as threads:
        return threads


def test_kernels_give_way_with_the_same_result_and_take_the_cores_back(monkeypatch):
    operator, signal = lfno.GatedLFNO(1, 1, layers=1), torch.randn(7, 1, 300)

    def gradients():
        return torch.autograd.grad(operator(signal).square().sum(), list(operator.parameters()))

    monkeypatch.setattr(neighbours, "_SECONDS", 0.01)
    monkeypatch.setattr(neighbours, "_seconds_of_others", lambda _: 1e6 * time.monotonic())
    monkeypatch.setattr("lfno.core.threads._limits", [2])
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 2)
    own, running = torch.get_num_threads(), set(threading.enumerate())
    torch.set_num_threads(2)
    try:
        alone = gradients()
        with lfno.sharing_cores():
            deadline = time.monotonic() + 10
            while allowed() > 1:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            assert all(map(torch.equal, alone, gradients()))
    finally:
        torch.set_num_threads(own)
    assert allowed() == 2
    for thread in set(threading.enumerate()) - running:
        thread.join(10)
        assert not thread.is_alive()

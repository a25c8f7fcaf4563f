"""An element and a move from outside the package, with no edit to it."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

import lfno
from lfno.dynamics import element
from lfno.dynamics.element import Element, elements
from lfno.dynamics.maths import tanh
from lfno.identify.rigs import move as move_list
from lfno.identify.rigs.move import move
from lfno.plugins import import_all


@pytest.fixture(autouse=True)
def forgotten_afterwards(monkeypatch):
    elements(), import_all("lfno.identify.rigs.moves")  # The shipped ones register first.
    for module in (element, move_list):
        monkeypatch.setattr(module, "_defined", dict(module._defined))


def test_a_new_element_is_searched_marched_stored_and_inspected(lfno_cli, tmp_path, capsys):
    class Bump(Element):
        name = "bump"

        @staticmethod
        def evaluate(a, b, reach):
            t = tanh(a)
            return 1 - t * t, -2 * t * (1 - t * t), 0 * b

        def propose(self, signals):
            return [signals.inputs[:1]] if len(signals.inputs) else []

    forcing = np.random.default_rng(0).normal(size=1500)
    response = scipy.signal.lfilter([0, 0.3], [1, -0.7], forcing + 2 / np.cosh(1.5 * forcing) ** 2)
    np.savez(tmp_path / "rig.npz", forcing=forcing, response=response, spacing=[1.0])
    lfno_cli(
        "fit --task file --operator picard --data.path",
        tmp_path / "rig.npz",
        "--run_dir",
        tmp_path / "run",
    )
    assert lfno.load(tmp_path / "run").metrics["test/nrmse"] < 1e-4
    lfno_cli("inspect", tmp_path / "run")
    assert "1 states; 1 bump units" in capsys.readouterr().out


def test_a_new_move_is_taken_where_it_gains(identified):
    forcing = np.random.default_rng(0).normal(size=8000)
    response = scipy.signal.lfilter(np.r_[np.zeros(451), 0.3], [1, -0.7], forcing)

    @move(rank=5)
    def try_a_long_pipe(fitter, fit):
        sampling = fit.model.sampling.with_delays([[450.0]])
        if sampling != fit.model.sampling:
            yield fitter.refit(fit, replace(fit.model, sampling=sampling))

    found = identified(forcing, response, budget=3, states=1, units=(0, 0, 0))
    assert found.surrogate.operator.delays.item() == pytest.approx(450, abs=1)

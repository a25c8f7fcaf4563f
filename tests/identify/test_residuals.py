from dataclasses import replace

import numpy as np
import pytest
import torch

import lfno
from lfno.dynamics.element import elements
from lfno.identify.effort import Effort
from lfno.identify.rigs import conversion, residuals
from lfno.identify.rigs.blocks import Free, Integrator, Lag, Oscillator
from lfno.identify.rigs.model import Model, Sampling
from lfno.identify.rigs.noise import Noise
from lfno.identify.rigs.records import Record
from lfno.identify.rigs.residuals import Problem
from lfno.identify.rigs.windows import Stretch, Windows

# The oscillator turns by 2.5 radians in a step, and the lag decays within one.
MODAL = Lag.of(4.0), Oscillator.at(2.5, 0.1), Integrator.of()
DENSE = (Free(np.random.default_rng(0).normal(size=9) - 2 * np.eye(3).ravel(), 1.0),)
EVERY_ELEMENT = tuple(elements().values())


def problem(blocks, units, *, own_starts=True, substeps=1, lags=0):
    rng, size = np.random.default_rng(0), sum(block.size for block in blocks)
    sampling = Sampling("cubic", ((0.0, 1.5), (2.0, 1.5)), substeps)
    weights, start = 0.3 * rng.normal(size=(size + 2, size + 4)), rng.normal(size=(size, 2))
    model = Model(blocks, (), weights, np.full(size, 0.3), start, sampling, general=True)
    for unit in units:
        model = model.with_unit(unit, 0.3 * rng.normal(size=(unit.arguments, model.reads)))
    weights = (model.weights + 0.05 * rng.normal(size=model.weights.shape)) * model.free()
    stretches = []
    for length in (16, 11):
        inputs, outputs = rng.normal(size=(2, length, 2))
        outputs[rng.random(outputs.shape) < 0.1] = np.nan
        record = Record(
            inputs, outputs, np.array([rng.normal(), 1]), outputs[:0], rng.uniform(1, 2)
        )
        stretches.append(Stretch(record, 0, length))
    return Problem(
        replace(model, weights=weights),
        rng.normal(size=(2, size)) if own_starts else None,
        Windows.of(stretches, sampling, 1),
        Noise(0.3 * rng.normal(size=(2, lags)), np.array([1.0, 0.5])),
        Effort(),
        tuple(range(len(blocks))),
        model.free(),
    )


@pytest.mark.parametrize("options", [{}, {"own_starts": False}, {"substeps": 2, "lags": 3}])
@pytest.mark.parametrize(
    ("blocks", "units"), [(MODAL, ()), (MODAL, EVERY_ELEMENT), (DENSE, EVERY_ELEMENT[:3])]
)
def test_the_normal_equations_are_exact_at_large_steps(blocks, units, options):
    posed = problem(blocks, units, **options)
    values = posed.pack()
    here, nudges = posed.evaluate(values), 1e-6 * np.eye(len(values))
    pairs = [(posed.evaluate(values + x), posed.evaluate(values - x)) for x in nudges]
    equations = here.linearise()
    gradient = [np.log(up.loss / down.loss) / 2e-6 for up, down in pairs]
    np.testing.assert_allclose(equations.gradient, gradient, atol=1e-7)
    emphasis = np.sqrt(posed.shares / (posed.counts * here.errors * here.loss))[:, None]
    rows = np.array(
        [((up.residuals - down.residuals) * emphasis).ravel() / 2e-6 for up, down in pairs]
    )
    curvature = np.array([equations.curvature @ x for x in np.eye(len(values))])
    np.testing.assert_allclose(curvature, rows @ rows.T, atol=1e-6)


def test_products_output_by_output_give_the_same_normal_equations(monkeypatch):
    curvatures = []
    for share in (0.0, 1.0):
        monkeypatch.setattr(residuals, "_SPARSE", share)
        posed = problem(MODAL, EVERY_ELEMENT[:2], lags=2)
        assert (posed.columns is not None) == bool(share)
        curvature = posed.simulate().linearise().curvature
        curvatures.append([curvature @ x for x in np.eye(len(posed.pack()))])
    np.testing.assert_allclose(*curvatures, atol=1e-10)


@pytest.mark.parametrize("blocks", [MODAL, DENSE])
def test_the_operator_predicts_what_the_search_simulated_and_reads_back(blocks):
    posed, step = problem(blocks, EVERY_ELEMENT[::-1], own_starts=False, substeps=2), 0.01
    operator = lfno.Picard(
        2,
        2,
        states=posed.model.size,
        units=dict.fromkeys(elements(), 1),
        delay=(step * np.array(posed.model.sampling.delays)).tolist(),
        max_step=step / 2,
        initial_channels=1,
        band=30.0,
    )
    simulation = posed.simulate()
    conversion.write(simulation, operator, step)
    inputs = torch.tensor(np.random.default_rng(0).normal(size=(16, 2)))
    record = Record(inputs.numpy(), np.zeros((16, 2)), np.array([0.5, 1]), np.zeros((0, 2)))
    windows = Windows.of([Stretch(record, 0, 16)], posed.model.sampling, 1)
    operator.reach.fill_(1e3)
    predicted = operator(inputs.T[None], (step,), initial=torch.tensor([[0.5]])).detach().mT
    again = conversion.read(operator, step)
    assert list(map(type, again.blocks)) == list(map(type, blocks))
    for model in (posed.model, again):
        outputs = replace(posed, model=model, windows=windows).simulate().outputs
        np.testing.assert_allclose(predicted, outputs, atol=1e-10)


def test_new_parts_and_new_coordinates_change_no_output():
    posed = problem(MODAL, EVERY_ELEMENT[:2], own_starts=False)
    model = posed.model.with_block(Oscillator(np.zeros(2)), np.ones((2, 6)), 1.0)
    model = model.with_unit(elements()["hysteresis"], np.ones((2, model.reads)))
    model = model.in_coordinates(np.diag([2, 3, 3, 4, 5, 5.0]), model.blocks, np.ones(6))
    np.testing.assert_allclose(replace(posed, model=model).simulate().loss, posed.simulate().loss)

import math

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from torch.testing import assert_close

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.training import Blueprint, least_squares
from lfno.training.growth import balance, embed
from lfno.training.least_squares import LeastSquares


def stirred(operator, size=0.05):
    """Switch on the nonlinearity, the feedthrough and the initial state."""
    with torch.no_grad():
        for weight in operator.parameters():
            weight += size * torch.randn_like(weight)
    return operator


def picard(inputs=2, outputs=2, **options):
    torch.manual_seed(0)
    return stirred(lfno.Picard(inputs, outputs, **{"states": 3, "units": (2, 1, 1)} | options))


def waves(t):
    return torch.stack([torch.sin(3 * t), torch.sin(2 * t) ** 3])[None]


def times(steps, duration=2.0):
    return torch.linspace(0, duration, steps + 1, dtype=torch.float64)


def test_the_march_converges_to_the_differential_equation_at_fourth_order():
    operator = picard()
    model, start = operator.state_space(), operator.start[:, 0].detach()

    @torch.no_grad()
    def rate(t, z):
        return (
            model.features(torch.tensor(z), waves(torch.tensor(t, dtype=torch.float64))[0])
            @ model.dynamics.T
        )

    final = solve_ivp(rate, (0, 2), start, "DOP853", rtol=1e-12, atol=1e-13).y[:, -1]
    errors = [
        (operator.advance(waves(times(n)), (2 / n,))[1].state[0] - torch.tensor(final))
        .norm()
        .item()
        for n in (100, 200, 400)
    ]
    assert -np.polyfit(np.log([1, 2, 4]), np.log(errors), 1)[0] == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("rule", ["hold", "linear"])
def test_a_stiff_coarsely_sampled_linear_system_is_exact(rule):
    operator = picard(1, 1, states=3, units=(0, 0, 0), interpolation=rule)
    a = np.array([[-0.1, 9, 0], [-9, -0.1, 50], [0, 0, -1e4]])
    with torch.no_grad():
        operator.dynamics[:, :3] = torch.tensor(a)
        operator.dynamics[:, -1] = operator.readout[:, -1] = operator.start[:] = 0
    b, (c, d) = (
        operator.dynamics[:, 3:4].detach(),
        operator.readout[:, :4].detach().split([3, 1], 1),
    )
    forcing = torch.randn(1, 1, 40, dtype=torch.float64)
    expected = scipy.signal.lsim(
        (a, b.numpy(), c.numpy(), d.numpy()),
        forcing[0, 0].numpy(),
        0.5 * np.arange(40),
        interp=rule == "linear",
    )[1]
    np.testing.assert_allclose(operator(forcing, (0.5,)).detach()[0, 0], expected, atol=1e-9)


def test_the_finite_iteration_converges_to_the_march():
    operator, forcing = picard(), waves(times(2000, 6.0))
    limit = operator(forcing, (0.003,))
    errors = [
        (operator(forcing, (0.003,), iterations=n) - limit).abs().max() for n in (1, 3, 5, 20)
    ]
    assert errors[0] > 5 * errors[1] > 25 * errors[2]
    assert errors[3] < 1e-6


@pytest.mark.parametrize("rule", ["hold", "linear", "cubic", "sinc"])
def test_the_iteration_has_the_marchs_limit_under_every_option(rule):
    operator, forcing = picard(interpolation=rule, max_step=0.1), torch.randn(2, 2, 20).double()
    given = {"measured": torch.randn(2, 2, 4).double()}
    assert_close(
        operator(forcing, (0.3,), **given, iterations=40), operator(forcing, (0.3,), **given)
    )


def test_two_members_give_their_mean():
    operator, forcing = picard(members=2), waves(times(30))
    first = picard()
    first.load_state_dict(operator.state_dict(), strict=False)
    mean = (first(forcing, (0.1,)) + operator.peers[0](forcing, (0.1,))) / 2
    assert_close(operator(forcing, (0.1,)), mean)


@given(st.floats(-2, 2), st.floats(-2, 2))
def test_a_model_at_rest_stays_there_under_a_constant_input(first, second):
    operator = picard(start="rest", extent=(20.0,))
    forcing = torch.tensor([first, second]).double()[None, :, None].expand(-1, -1, 40)
    assert operator(forcing, (0.1,)).diff().abs().max() < 1e-9
    assert operator(forcing, (0.1,), start="learned").diff().abs().max() > 1e-4


def test_an_integrator_starts_where_it_was_learned_and_its_speed_settles():
    operator = picard(1, 2, states=2, units=(0, 0, 0), start="rest", extent=(20.0,))
    with torch.no_grad():
        operator.dynamics[:] = torch.tensor([[-1e-7, 1, 0, 0], [0, -2, 1, 0]])
        operator.readout[:] = torch.eye(2, 4)
        position, speed = operator(torch.ones(1, 1, 3).double(), (0.1,))[0, :, 0]
    assert position == pytest.approx(operator.start[0, 0].item(), abs=1e-6) and 0 < speed <= 0.5


def test_gaps_in_the_measured_outputs_are_left_out():
    surrogate, data = surrogate_and_data()
    given = {"forcing": data.forcing, "initial": data.initial, "parameters": data.parameters}
    free = surrogate.predict(**given, return_in_range=True)[0]
    gaps = np.broadcast_to(np.arange(20) % 3 == 0, (5, 2, 20))
    forms = (
        np.where(gaps, np.nan, free[..., :20]),
        np.ma.array(free[..., :20] + 9 * gaps, mask=gaps),
    )
    for measured in (*forms, np.full((5, 2, 20), np.nan)):
        predicted = surrogate.predict(**given, measured=measured, return_in_range=True)[0]
        np.testing.assert_allclose(predicted, free, atol=1e-5)


@pytest.mark.parametrize(("iterations", "start"), [(None, None), (3, None), (None, "rest")])
def test_gradcheck_for_weights_forcing_and_initial_state(iterations, start):
    operator = picard(initial_channels=1, max_step=0.2, start=start)
    names, weights = zip(*operator.named_parameters(), strict=True)

    def run(forcing, initial, *values):
        keywords = {"initial": initial, "iterations": iterations}
        return torch.func.functional_call(
            operator, dict(zip(names, values, strict=True)), (forcing, (0.3,)), keywords
        )

    given = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 2, 5), (2, 1))
    )
    assert torch.autograd.gradcheck(run, (*given, *weights))


def test_the_kernel_matches_the_plain_march_beyond_the_units_reach():
    operator, forcing = picard(), 3 * waves(times(30))
    operator.reach.fill_(0.5)
    results = []
    for context in (torch.enable_grad, lfno.plain_definitions):
        with context():
            response = operator(forcing, (0.1,))
            results.append(
                [response, *torch.autograd.grad(response.square().sum(), operator.parameters())]
            )
    assert_close(*results)
    with torch.no_grad():
        assert_close(operator(forcing, (0.1,)), results[1][0])


def surrogate_and_data(**options):
    torch.manual_seed(0)
    forcing = waves(times(60)) * torch.rand(5, 1, 1, dtype=torch.float64)
    data = Trajectories(
        torch.randn_like(forcing), forcing, *torch.randn(2, 5, 1, dtype=torch.float64)
    )
    surrogate = lfno.Surrogate(
        Blueprint(lfno.Picard, **{"states": 3, "units": (2, 1, 1)} | options),
        DataSpec.of(data, (0.002,)),
    )
    surrogate.operator.rate = 10.0
    stirred(surrogate.operator)
    return surrogate, data


@pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
@given(
    st.sets(st.integers(1, 60), max_size=6),
    st.sampled_from(["cubic", "linear", "hold"]),
    st.sampled_from([None, 0.001]),
)
def test_streaming_gives_what_one_call_does(cuts, rule, max_step):
    surrogate, data = surrogate_and_data(interpolation=rule, max_step=max_step)
    constants = {"initial": data.initial, "parameters": data.parameters}
    stream = surrogate.stream(**constants)
    pieces = [
        stream.predict(piece) for piece in np.split(data.forcing.numpy(), sorted(cuts), axis=2)
    ]
    np.testing.assert_allclose(
        np.concatenate(pieces, axis=2), surrogate.predict(data.forcing, **constants), atol=1e-12
    )


@pytest.mark.parametrize("kept", [0, 2**25])
def test_the_normal_equations_match_autograd_in_any_blocks(monkeypatch, kept):
    monkeypatch.setattr(least_squares, "_BLOCK", kept)
    monkeypatch.setattr(least_squares, "_KEPT", kept)
    surrogate, data = surrogate_and_data()
    data.mask = torch.arange(61) < torch.tensor([61, 20, 45, 61, 7])[:, None]
    data.response[::2, 0, 3:9] = torch.nan
    problem, weights = LeastSquares.of(surrogate, data, 0.002), list(surrogate.parameters())
    simulation = problem.simulate(surrogate.operator)
    curvature, pull_back = simulation.linearise()
    scaled = surrogate.normalisers["response"].scale(
        data.masked(surrogate.respond(data) - data.response)
    )
    residuals = (
        scaled.mT * problem.weights[..., None] / (5 * simulation.errors[:, None, None]).sqrt()
    )
    rows = [
        torch.autograd.grad(r, weights, retain_graph=True) for r in residuals[data.mask].flatten()
    ]
    jacobian = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    assert_close(curvature, jacobian.T @ jacobian, atol=1e-6, rtol=1e-5)
    assert_close(
        pull_back(simulation), residuals[data.mask].flatten() @ jacobian, atol=1e-6, rtol=1e-5
    )


def test_balancing_and_enlarging_change_no_output():
    (small, data), (large, _) = surrogate_and_data(), surrogate_and_data(states=5, units=(3, 3, 1))
    before = small.respond(data)
    balance(small.operator, LeastSquares.of(small, data, 0.002))
    embed(small.operator, large.operator)
    assert_close(large.respond(data), before)


def test_a_blow_up_is_an_error_that_names_the_sample():
    surrogate, data = surrogate_and_data()
    surrogate.operator.dynamics.data[0, 0] = 1e3
    with pytest.raises(lfno.DivergenceError, match="sample 0 blew up"):
        surrogate.predict(data.forcing, initial=data.initial, parameters=data.parameters)


def test_polynomials_turn_linear_past_their_reach():
    model = picard(1, 1, states=1, units=(0, 1, 1)).state_space()._replace(reach=torch.ones(2))
    far = model.features(torch.tensor([[100.0], [200.0], [300.0]]).double(), torch.zeros(3, 1))
    assert math.isclose(far.diff(n=2, dim=0).abs().max().item(), 0, abs_tol=1e-9)

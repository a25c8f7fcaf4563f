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
from lfno.dynamics.element import elements
from lfno.training import Blueprint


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


def test_a_sample_with_nothing_measured_starts_at_rest_in_any_batch():
    operator, forcing = picard(start="rest", extent=(20.0,)), torch.randn(2, 2, 30).double()
    measured = torch.stack([torch.full((2, 5), torch.nan), torch.zeros(2, 5)]).double()
    assert_close(operator(forcing, (0.1,), measured=measured)[:1], operator(forcing[:1], (0.1,)))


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
    operator, forcing = picard(units=dict.fromkeys(elements(), 1)), 3 * waves(times(30))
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
    st.sampled_from([None, 0.008, [[0.0, 0.031], [0.0007, 0.031]]]),
)
def test_streaming_gives_what_one_call_does(cuts, rule, max_step, delay):
    surrogate, data = surrogate_and_data(interpolation=rule, max_step=max_step, delay=delay)
    constants = {"initial": data.initial, "parameters": data.parameters}
    stream = surrogate.stream(**constants)
    pieces = [
        stream.predict(piece) for piece in np.split(data.forcing.numpy(), sorted(cuts), axis=2)
    ]
    np.testing.assert_allclose(
        np.concatenate(pieces, axis=2), surrogate.predict(data.forcing, **constants), atol=1e-12
    )


def test_a_blow_up_is_an_error_that_names_the_sample():
    surrogate, data = surrogate_and_data()
    surrogate.operator.dynamics.data[0, 0] = 1e3
    with pytest.raises(lfno.DivergenceError, match="sample 0 blew up"):
        surrogate.predict(data.forcing, initial=data.initial, parameters=data.parameters)


def test_polynomials_turn_linear_past_their_reach():
    model = picard(1, 1, states=1, units=(0, 1, 1)).state_space()._replace(reach=torch.ones(2))
    far = model.features(torch.tensor([[100.0], [200.0], [300.0]]).double(), torch.zeros(3, 1))
    assert math.isclose(far.diff(n=2, dim=0).abs().max().item(), 0, abs_tol=1e-9)


@pytest.mark.parametrize("name", elements())
@given(st.floats(-3, 3), st.floats(-3, 3))
def test_an_elements_slopes_are_its_derivatives(name, a, b):
    arguments = torch.tensor([a + 1e-3 * math.pi, b], dtype=torch.float64, requires_grad=True)
    value, *slopes = elements()[name].evaluate(*arguments, torch.tensor(2.0).double())
    assert_close(torch.stack(slopes), torch.autograd.grad(value, arguments)[0])


@pytest.mark.parametrize("delay", [0.5, 0.537])
def test_a_delay_shifts_the_response(delay):
    late, prompt, t = picard(delay=delay), picard(), times(400, 4.0)
    expected = prompt(waves((t - delay).clamp(min=0)) ** 4, (0.01,))
    assert_close(late(waves(t) ** 4, (0.01,)), expected, atol=1e-5, rtol=0)


def test_outputs_within_a_dead_time_do_not_spoil_the_estimated_state():
    operator, forcing = (
        picard(1, 1, delay=1.0, interpolation="hold"),
        torch.randn(1, 1, 300).double(),
    )
    with torch.no_grad():
        truth = operator(forcing, (0.1,))[:, :, 100:]
        later = operator(forcing[:, :, 100:], (0.1,), measured=truth[:, :, :30])
    assert_close(later[:, :, 10:], truth[:, :, 10:], atol=1e-5, rtol=0)


def test_the_linearisation_holds_the_delays():
    delays = [[0.0, 0.01], [0.004, 0.01]]
    surrogate, _ = surrogate_and_data(delay=delays, units=(0, 0, 0))
    surrogate.spec.band = 500.0
    system, frequency, t = lfno.linearise(surrogate), 150.0, 0.0002 * np.arange(20_000)
    gain = system.C @ np.linalg.solve(1j * frequency * np.eye(len(system.A)) - system.A, system.B)
    constants = {"initial": np.zeros((2, 1)), "parameters": np.zeros((2, 1))}
    forcing = np.stack([np.outer([0, 1], np.sin(frequency * t)), np.zeros((2, len(t)))])
    driven, idle = surrogate.predict(forcing, **constants, spacing=(0.0002,), return_in_range=True)[
        0
    ]
    expected = ((gain + system.D)[:, 1:] * np.exp(1j * frequency * t)).imag
    np.testing.assert_allclose((driven - idle)[:, -100:], expected[:, -100:], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delay": -1.0}, "negative"),
        ({"delay": [[0.1, 0.1]]}, "one for each output"),
        ({"units": {"fiction": 1}}, "no element 'fiction'"),
        ({"integrators": 4}, "number of `integrators`"),
        ({"states": 10**6}, "512"),
        ({"max_step": 0.0}, "positive"),
    ],
)
def test_wrong_options_are_refused(options, cause):
    with pytest.raises(lfno.InputError, match=cause):
        picard(**options)

import math
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import lfno
from lfno import parabolic as p
from lfno.dynamics.duhamel import time_nodes
from lfno.operators.basis import BasisLayer, Expansion, KernelIntegral
from lfno.parabolic.probes import probes

X = np.linspace(0, 1, 17)
NEUMANN = p.Laplacian(diffusion=0.02, boundary="neumann")


def differences(initial, reaction, times, diffusion=0.02, fixed_ends=False, refine=40):
    """Solve (state, point) by central differences, on a grid finer than the states'."""
    x = np.linspace(0, 1, refine * (initial.shape[1] - 1) + 1)
    second = scipy.sparse.diags_array(
        [1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(len(x),) * 2
    ).tolil()
    second[0, 1] = second[-1, -2] = 2
    if fixed_ends:
        second[[0, -1]] = 0
    matrix = scipy.sparse.kron(np.eye(len(initial)), diffusion * second / x[1] ** 2).tocsc()
    start = CubicSpline(x[::refine], initial, axis=1)(x).ravel()
    result = solve_ivp(
        lambda t, u: matrix @ u + reaction(u),
        times[[0, -1]], start, "BDF", times, jac=matrix, rtol=1e-7, atol=1e-8,
    )  # fmt: skip
    return result.y.reshape(len(initial), len(x), -1)[:, ::refine].swapaxes(1, 2)


@pytest.fixture(scope="module")
def states():
    rng = np.random.default_rng(5)
    return np.array([rng.choice([-1.0, 1.0], 17), np.sign(X - 0.3), np.cos(7 * X), 0.4 + 0 * X])


@pytest.fixture(scope="module")
def allen_cahn():
    return lfno.construct(NEUMANN, p.AllenCahn(), 1.0, 1e-3, points=17, steps=21)


def rms(error):
    return np.sqrt(np.square(error).mean((1, 2)))


def test_the_error_is_within_the_tolerance_and_the_size_grows_slowly(states):
    truth, sizes = differences(states, p.AllenCahn(), np.linspace(0, 1, 21)), []
    for tolerance in (1e-1, 1e-2, 1e-3, 1e-4):
        surrogate = lfno.construct(NEUMANN, p.AllenCahn(), 1.0, tolerance, points=17, steps=21)
        error = rms(
            surrogate.predict(initial=states[:, None], return_in_range=True)[0][:, 0] - truth
        )
        assert tolerance / 300 < error.max() <= tolerance
        assert surrogate.operator.error_estimate <= tolerance
        sizes.append((surrogate.operator.depth, surrogate.operator.neurons))
    assert (np.divide(sizes[-1], sizes[0]) < (4**2, 1000 * 4**2)).all()  # Theorem 1's rates.


def test_lemma_5_gives_the_same_operator_in_the_form_of_definition_1():
    operator = lfno.construct(NEUMANN, p.AllenCahn(), 1.0, 0.03, points=9, steps=5).operator
    windows, count = operator.windows((9,)), operator.nodes
    state = operator.start(windows, probes((9,), nonnegative=False))
    times, modes = time_nodes(count), len(operator.rates)
    weights = windows.weights(operator.window, times)[0, 0].detach()  # (time, known, mode)
    ((analysis, synthesis),) = windows.basis.factors
    expansion = Expansion(
        [torch.eye(count).double(), analysis], [torch.eye(count).double(), synthesis]
    )
    rank, diagonal = count * modes, torch.diag_embed(weights).transpose(1, 2)
    assert rank == operator.rank
    w, b, a, c = (x.detach() for x in operator.network.layers())
    width = len(w) + 2  # The network's neurons, and ±S(t) u₀.
    carried = torch.tensor([1.0, -1.0]).double()
    into = torch.cat([w, 0 * carried]), torch.cat([0 * w, carried])

    def layer(from_iterate, from_start, bias):
        """Map the neurons to from_iterate Φ[v] + from_start S(t) u₀ + bias."""
        built = BasisLayer(width + 1, len(bias), rank).double().requires_grad_(False)
        source = torch.cat([a, 0 * carried, c[None]])  # The last channel is constant.
        built.local.weight[:] = torch.outer(
            from_iterate + from_start, torch.cat([0 * w, carried, 0 * c[None]])
        )
        built.local.bias[:] = bias
        kernel = diagonal[:, :, 1:].reshape(rank, rank) / built.kernel.scale
        built.kernel.coefficients[:] = torch.einsum("o,nm,i->onim", from_iterate, kernel, source)
        return built

    padded = [torch.cat([x, 0 * c[None]]) for x in into]
    bias = torch.cat([b, 0 * carried, 1 + 0 * c[None]])
    first = KernelIntegral(1, 1, rank, modes).double().requires_grad_(False)
    first.coefficients[0, :, 0] = diagonal[:, :, 0].reshape(rank, modes) / first.scale
    field = first(windows.basis.synthesise(state[:, :, 0]), expansion)
    field = (field * sum(padded)[:, None, None] + bias[:, None, None]).relu()
    for _ in range(operator.iterations - 2):
        field = layer(*padded, bias)(field, expansion).relu()
    field = layer(1 + 0 * c[None], 0 * c[None], 0 * c[None])(field, expansion)

    with torch.no_grad():
        ours = windows.solve(state, 2, operator.window, operator.window)[:, :, 0, 1]
    assert operator.iterations > 2
    assert_allclose(field[:, :, -1], windows.basis.synthesise(ours), atol=1e-10)


def test_proposition_2_the_iterates_converge_geometrically(allen_cahn, states):
    operator = allen_cahn.operator
    windows = operator.windows((17,))
    with torch.no_grad():
        start = operator.start(windows, torch.tensor(states[:, None]))
        *iterates, limit = windows.iterates(start, operator.window, 40)
    distances = np.array([float((u - limit).norm()) for u in iterates[:8]])
    rate = operator.measured["contraction"]
    assert rate <= 0.5
    assert (distances[1:] <= rate * distances[:-1]).all() and distances[-1] > 0
    assert operator.measured["proved_window"] < operator.window


def test_corollary_1_the_error_stays_bounded_over_ten_windows(states):
    surrogate = lfno.construct(NEUMANN, p.AllenCahn(), 1.0, 1e-3, horizon=0.25, points=17, steps=11)
    window = surrogate.operator.window
    times = np.linspace(0, 10 * window, 101)
    predicted = surrogate.predict(initial=states[:, None], steps=101, spacing=(times[1], X[1]))
    error = predicted[:, 0] - differences(states, p.AllenCahn(), times)
    at_the_joins = np.abs(error[:, 10:-1:10]).max(2).sum(1)
    assert (rms(error) <= 1e-3 + at_the_joins).all() and rms(error).max() < 1e-3


@pytest.fixture(scope="module")
def positive():
    linear = p.Laplacian(diffusion=1e-3, boundary="neumann")
    options = {"horizon": 0.2, "points": 17, "steps": 11}
    return [
        lfno.construct(linear, p.PowerLaw(3), 1.0, 0.02, positive=x, **options)
        for x in (True, False)
    ]


@given(
    st.lists(st.sampled_from([0.0, 0.0, 0.3, 1.0]), min_size=17, max_size=17),
    st.sampled_from([1, -1]),
)
def test_corollary_5_the_output_keeps_the_sign(positive, values, sign):
    response, _ = positive[0].predict(initial=sign * np.array([[values]]), return_in_range=True)
    assert (sign * response >= 0).all()


def test_the_positive_form_is_accurate_where_the_plain_one_changes_sign(positive):
    spike = 1.0 * (X == 0.5)[None, None]
    kept, plain = (surrogate.predict(initial=spike) for surrogate in positive)
    assert plain.min() < -1e-3 and rms((kept - plain)[0]) < 0.05


@pytest.mark.parametrize(
    ("linear", "reaction", "cause"),
    [(NEUMANN, p.AllenCahn(), "sign of u"), (p.Biharmonic(), p.PowerLaw(3), "changes sign")],
)
def test_the_positive_form_is_refused_outside_corollary_5(linear, reaction, cause):
    with pytest.raises(lfno.InputError, match=cause):
        lfno.construct(linear, reaction, positive=True, horizon=0.1)


@pytest.mark.parametrize(
    ("reaction", "cause"),
    [
        (np.sum, "each value"),
        (math.sin, "NumPy array"),
        (np.log, "must be finite"),
        (p.AllenCahn(1e9), "too steep"),
    ],
)
def test_a_nonlinearity_that_cannot_serve_names_its_cause(reaction, cause):
    with pytest.raises(lfno.InputError, match=cause):
        lfno.construct(NEUMANN, reaction, points=9)


def test_a_large_start_reports_its_blow_up_and_the_time():
    with pytest.warns(lfno.ExtrapolationWarning, match="only up to then"):
        surrogate = lfno.construct(p.Laplacian(), p.PowerLaw(3), 20.0, 1e-2, points=17)
    start = 20 * np.sin(np.pi * X)[None]
    with pytest.raises(lfno.LeftBallError, match=r"Sample 1 leaves the ball.*blow-up") as stop:
        surrogate.predict(initial=np.stack([0 * start, start]), steps=4, spacing=(6e-4, X[1]))
    truth = differences(start, p.PowerLaw(3), np.linspace(0, 1.28e-3, 65), 1.0, True, 10)
    late = truth[0, -2:, 8] ** -2.0  # It falls in a line to the blow-up.
    assert stop.value.blow_up == pytest.approx(1.28e-3 + 2e-5 * late[1] / -np.diff(late)[0], 0.01)
    assert stop.value.time < stop.value.blow_up
    assert_allclose(stop.value.response[0], truth[0, :61:30], rtol=0.02, atol=0.1)


def test_growth_that_levels_off_is_no_blow_up():
    surrogate = lfno.construct(NEUMANN, p.AllenCahn(), 0.2, 1e-2, horizon=0.5, points=9, steps=6)
    with pytest.raises(lfno.LeftBallError, match="leaves the ball") as stop:
        surrogate.predict(initial=np.full((1, 1, 9), 0.2), steps=50)
    assert stop.value.blow_up is None


def test_it_saves_and_loads_without_its_callables(tmp_path, states):
    linear = p.Elliptic(diffusion=lambda x: 0.02 + 0.01 * x, drift=0.1)
    surrogate = lfno.construct(linear, np.sin, 1.0, 0.05, points=17, steps=6)
    lfno.save(surrogate, tmp_path / "built.ckpt")
    loaded = lfno.load(tmp_path / "built.ckpt")
    assert_allclose(*(x.predict(initial=states[:, None]) for x in (loaded, surrogate)), atol=0)
    assert loaded.operator.error_estimate == surrogate.operator.error_estimate


def test_the_command_scores_a_task_and_its_run_trains_on(lfno_cli, refusal, tmp_path, capsys):
    data = "--task allen_cahn --data.equation.points 17 --data.steps 9 --data.samples 16"
    lfno_cli("construct", data, "--tolerance 0.03 --run_dir", tmp_path / "built")
    printed = dict(line.rsplit(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert float(printed["test/rmse"]) < float(printed["error estimate"]) <= 0.03
    assert "best.ckpt" in refusal("fit --ckpt_path last --run_dir", tmp_path / "built")
    assert "lfno construct" in refusal("fit --config", tmp_path / "built" / "config.yaml")
    lfno_cli(
        "fit --data.equation.rate 1.5 --model.lr 0.01 --data.batches_per_epoch 20 --ckpt_path",
        *(tmp_path / "built" / "best.ckpt", "--run_dir", tmp_path / "tuned"),
    )
    tuned = float(capsys.readouterr().out.split()[1])
    lfno_cli("test", tmp_path / "built", "--data.equation.rate 1.5")
    assert tuned < 0.5 * float(capsys.readouterr().out.split()[1])
    assert "left the ball" in refusal("test", tmp_path / "built", "--data.equation.radius 6")
    lfno_cli("compare", tmp_path / "built", tmp_path / "tuned", "--output", tmp_path / "report")
    assert "constructed" in capsys.readouterr().out


def test_the_command_takes_any_operator_and_function(lfno_cli, tmp_path, refusal):
    lfno_cli(
        "construct --linear FractionalLaplacian --linear.diffusion 0.1 --nonlinearity numpy.sin",
        "--tolerance 0.05 --points 9 --steps 5 --run_dir",
        tmp_path / "built",
    )
    np.savez(tmp_path / "in.npz", initial=np.full((2, 1, 9), 0.5))
    lfno_cli(
        "predict",
        tmp_path / "built",
        "--input",
        tmp_path / "in.npz",
        "--output",
        tmp_path / "out.npz",
    )
    assert np.load(tmp_path / "out.npz")["response"].shape == (2, 1, 5, 9)
    assert "--nonlinearity" in refusal("construct --linear Laplacian")
    assert "parabolic task" in refusal("construct --task heat")


def test_the_manuals_examples_print_what_they_say(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "parabolic.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    with pytest.warns(lfno.ExtrapolationWarning, match="only up to then"):
        for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(block, {})
    _, blow_up, norm = capsys.readouterr().out.splitlines()
    assert list(map(float, blow_up.split())) == pytest.approx([0.001239, 0.001286], rel=0.01)
    assert "0.1000" in norm

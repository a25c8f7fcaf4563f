"""Finding a field's equation, on data from a solver that shares nothing with lfno."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import lfno
from lfno.data import DataSpec, Trajectories
from lfno.dynamics import term as term_list
from lfno.dynamics.naming import by_name
from lfno.dynamics.term import Vocabulary, library
from lfno.identify import effort as effort_module
from lfno.identify.effort import Effort
from lfno.identify.fields import move as move_list
from lfno.identify.fields import overlaps
from lfno.identify.fields.method import FieldMethod
from lfno.identify.fields.model import natural_sizes
from lfno.identify.fields.move import FieldMove
from lfno.identify.fields.noise import independent_values, noise_level
from lfno.identify.fields.regression import Regression
from lfno.identify.fields.shots import Shots
from lfno.identify.fields.simulation import Problem
from lfno.identify.method import Experiments
from lfno.inference import equation
from lfno.inference.blueprint import Blueprint
from lfno.plugins import import_all

POINTS, STEP = 32, 0.1
X = 2 * np.pi * np.arange(POINTS) / POINTS
SPACING = STEP, X[1]


def d(u, order=1):
    slope = np.fft.ifft((1j * np.fft.fftfreq(POINTS, 1 / POINTS)) ** order * np.fft.fft(u))
    return slope if np.iscomplexobj(u) else slope.real


def waves(samples=7, seed=0):
    rng = np.random.default_rng(seed)
    return 0.3 * np.sin(np.outer([1, 2], X) + rng.uniform(0, 7, (samples, 2, 1))).sum(1)


def solved(rate, start, steps=13):
    """Return (sample, 1, time, *space)."""
    times = STEP * np.arange(steps)

    def flat(t, u):
        return rate(u.reshape(start.shape)).ravel()

    u = solve_ivp(flat, times[[0, -1]], start.ravel(), "DOP853", times, rtol=1e-8, atol=1e-10).y
    return np.moveaxis(u.reshape(*start.shape, steps), -1, 1)[:, None]


def burgers(u):
    return 0.1 * d(u, 2) - u * d(u)


def from_first_frames(u, **inputs):
    response = torch.tensor(u)
    inputs = {role: torch.tensor(x) for role, x in inputs.items()}
    return Trajectories(response, initial=response[:, :, 0], **inputs)


def identify(data, spacing=SPACING, names=("u",), tolerance=1e-3, effort=None, **options):
    train, validation = data[:-2], data[-2:]
    spec = DataSpec.of(train, spacing, {"response": list(names)}, score="nrmse")
    method = FieldMethod(Experiments(spec, spacing, train, validation))
    blueprint = Blueprint(lfno.FieldPicard, **options)
    found = method.search(blueprint, effort or Effort(10), tolerance, seed=0)
    method.refinement(found.surrogate, found.notes).step()
    return found.surrogate


def terms(surrogate):
    (side,) = equation.learned_terms(surrogate).values()
    return side


@pytest.fixture(autouse=True)
def forgotten_afterwards(monkeypatch):
    import_all("lfno.dynamics.terms"), import_all("lfno.identify.fields.moves")
    monkeypatch.setattr(term_list, "_kinds", dict(term_list._kinds))
    monkeypatch.setattr(move_list, "_defined", dict(move_list._defined))


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (lambda u: -u * d(u) - 0.1 * d(u, 3), {"u ∂u/∂x": -1, "∂³u/∂x³": -0.1}),
        (
            lambda u: -u * d(u) - 0.1 * d(u, 2) - 0.02 * d(u, 4),
            {"u ∂u/∂x": -1, "∇²u": -0.1, "∇⁴u": -0.02},
        ),
        (lambda u: 0.2 * d((u + 1) * d(u)), {"∇·(u ∇u)": 0.2, "∇²u": 0.2}),
        (lambda u: -0.02 * d((u + 1) * d(u, 3)), {"∇·(u ∇∇²u)": -0.02, "∇⁴u": -0.02}),
    ],
    ids=["dispersion", "instability", "nonlinear diffusion", "thin film"],
)
def test_it_finds_exactly_the_right_terms(rate, expected):
    surrogate = identify(from_first_frames(solved(rate, waves())))
    assert terms(surrogate) == pytest.approx(expected, rel=0.01)
    assert not equation.profiles(surrogate) and not equation.why_approximate(surrogate)


def test_it_finds_a_profile_and_a_parameter():
    profile, rates = 0.2 + 0.1 * np.sin(X), np.linspace(0.1, 1, 7)[:, None]
    u = solved(lambda u: d(profile * d(u)) - rates * u, waves())
    surrogate = identify(from_first_frames(u, parameters=rates))
    (found,) = equation.profiles(surrogate)
    assert terms(surrogate) == pytest.approx({"u parameters": -1}, rel=0.01)
    assert found.term == "∇·(a(x) ∇u)" and found.values == pytest.approx(profile, abs=1e-3)


def test_a_local_source_is_resolved_and_a_flat_rate_is_no_profile():
    source = np.exp(3 * np.cos(X - 2) - 3)
    u = solved(lambda u: 0.1 * d(u, 2) - d(u) - 0.3 * u + source, waves())
    surrogate = identify(from_first_frames(u), tolerance=1e-4)
    (found,) = equation.profiles(surrogate)
    assert terms(surrogate) == pytest.approx({"∇²u": 0.1, "∂u/∂x": -1, "u": -0.3}, rel=0.01)
    assert found.term == "a(x)" and found.values == pytest.approx(source, abs=0.01)


def test_a_depth_far_from_zero_carries_a_flux_as_it_is():
    u = solved(lambda u: 0.05 * d(u * d(u)), 5 + waves())
    assert terms(identify(from_first_frames(u))) == pytest.approx({"∇·(u ∇u)": 0.05}, rel=0.01)


def test_it_finds_a_complex_equation():
    start = waves() + 0.5j * waves(seed=1)
    z = solved(lambda z: (0.05 + 0.3j) * d(z, 2) + 2j * abs(z) ** 2 * z, start)
    data = from_first_frames(np.concatenate([z.real, z.imag], axis=1))
    expected = {"∇²z": 0.05, "i ∇²z": 0.3, "i |z|² z": 2}
    assert terms(identify(data, names=("z.real", "z.imag"))) == pytest.approx(expected, rel=0.01)


def test_it_finds_the_advection_of_vorticity():
    k = np.fft.fftfreq(16, 1 / 16)
    kx, ky, squares = k[:, None], k[None], k[:, None] ** 2 + k**2
    noise = np.random.default_rng(0).normal(size=(5, 16, 16))
    start = 4 * np.fft.ifft2(np.fft.fft2(noise) * (squares > 0) * (squares < 6)).real

    def rate(w):
        def filtered(gain):
            return np.fft.ifft2(gain * np.fft.fft2(w)).real

        stream = 1j / np.where(squares > 0, squares, np.inf)
        carried = filtered(ky * stream) * filtered(1j * kx) - filtered(kx * stream) * filtered(
            1j * ky
        )
        return filtered(-0.05 * squares) - carried

    data = from_first_frames(solved(rate, start, steps=7))
    surrogate = identify(data, (STEP, np.pi / 8, np.pi / 8))
    assert terms(surrogate) == pytest.approx({"∇²u": 0.05, "velocity(u)·∇u": -1}, rel=0.01)


@pytest.mark.parametrize("flux", [False, True])
def test_a_boundary_follows_an_input(flux):
    """Waves exp(iωt) cosh(q (1 - x)) solve u_t = 0.1 u_xx, and are insulated at x = 1."""
    x, t = np.linspace(0, 1, 17), STEP * np.arange(21)[:, None]
    rng = np.random.default_rng(0)
    omega, phase = rng.uniform(0.5, 2, (2, 7, 3, 1, 1))
    q, turning = np.sqrt(1j * omega / 0.1), np.exp(1j * (omega * t + 5 * phase))
    u = (turning * np.cosh(q * (1 - x)) / np.cosh(q)).real.sum(1, keepdims=True)
    inflow = (0.1 * turning * q * np.tanh(q)).real.sum(1, keepdims=True)
    surrogate = identify(
        from_first_frames(u, forcing=(inflow if flux else u)[..., 0]), (STEP, 1 / 16)
    )
    expected = {"∇²u": 0.1, "forcing δ(x)": 1} if flux else {"∇²u": 0.1}
    assert terms(surrogate) == pytest.approx(expected, rel=0.01)
    left = "neumann" if flux else "dirichlet (u follows 1 forcing)"
    assert equation.describe_boundary(surrogate) == f"{left}, neumann"


def test_noise_and_gaps_leave_the_coefficients_within_their_deviations():
    rng, u = np.random.default_rng(0), solved(burgers, 2 * waves(10))
    noisy = u + 0.1 * u.std() * rng.normal(size=u.shape)
    noisy[:, :, 1:][rng.random(u[:, :, 1:].shape) < 0.1] = np.nan
    found = equation.coefficients(identify(from_first_frames(noisy)))["u"]
    assert found.keys() == {"∇²u", "u ∂u/∂x"}
    for term, truth in {"∇²u": 0.1, "u ∂u/∂x": -1}.items():
        assert abs(found[term].value - truth) < 3 * found[term].deviation < 0.1 * abs(truth)


def windows_of(u, starts, length):
    return from_first_frames(np.concatenate([u[:, :, k : k + length] for k in starts]))


@given(st.integers(2, 6), st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_overlapping_windows_are_joined_or_thinned(length, strides):
    starts = np.cumsum([0, *np.minimum(strides, length - 1)])
    one, other = np.random.default_rng(0).normal(size=(2, 1, 1, starts[-1] + length, 4))
    one[0, 0, 1, 0] = np.nan
    data = windows_of(one, starts, length)
    data = from_first_frames(np.concatenate([data.response, other[:, :, :length]]))
    whole = overlaps.joined(data)
    np.testing.assert_array_equal(whole.response[0], one[0])
    np.testing.assert_array_equal(whole.response[1, :, whole.mask[1]], other[0, :, :length])
    later = overlaps.thinned(data).response[:, 0, 1:, 1]
    assert len(later) > 1 and len(later.unique()) == later.numel()


def test_overlapping_windows_do_not_shrink_the_deviations():
    u = solved(burgers, 2 * waves(1), steps=25)
    u = u + 0.1 * u.std() * np.random.default_rng(0).normal(size=u.shape)
    known = {"terms": ["u_xx", "u*u_x"], "boundary": "periodic", "order": 1}
    apart, overlapping = (
        equation.coefficients(identify(windows_of(u, [*starts, 18, 18], 7), **known))["u"]["∇²u"]
        for starts in (range(0, 13, 6), range(13))
    )
    assert overlapping.deviation == pytest.approx(apart.deviation, rel=0.2)


def test_noise_does_not_seem_to_time_the_dispersion():
    """The Cramér-Rao bound for a wave of amplitude A and unknown phase is √(2 / Σ t²) σ / A k³."""
    t, x = STEP * np.arange(40)[:, None], np.linspace(0, 2 * np.pi, 128, endpoint=False)
    u = np.sin(2 * x + 8 * t + np.arange(3)[:, None, None, None])
    noisy = u + 0.3 * np.random.default_rng(0).normal(size=u.shape)
    known = {"terms": ["u_xxx"], "boundary": "periodic", "order": 1}
    surrogate = identify(from_first_frames(noisy), (STEP, x[1]), **known)
    found = equation.coefficients(surrogate)["u"]["∂³u/∂x³"]
    bound = 0.3 / 8 * np.sqrt(2 / (len(x) * len(t) * t.var()))
    assert found.deviation == pytest.approx(bound, rel=0.25) and abs(found.value + 1) < 3 * bound


def test_gaps_in_a_first_frame_are_not_taken_for_its_values():
    u = solved(burgers, 2 * waves())
    u[np.random.default_rng(0).random(u.shape) < 0.1] = np.nan
    data = Trajectories(torch.tensor(u), initial=torch.tensor(u[:, :, 0]).nan_to_num())
    assert terms(identify(data)) == pytest.approx({"∇²u": 0.1, "u ∂u/∂x": -1}, rel=0.005)


def test_a_killed_search_resumes_to_the_same_model(tmp_path, monkeypatch):
    u = solved(burgers, 2 * waves())
    data = from_first_frames(u + 0.02 * np.random.default_rng(0).normal(size=u.shape))
    monkeypatch.setattr(effort_module, "_WORTH_KEEPING", 0.0)
    descents, minimise = [], effort_module.minimise

    def mortal(*arguments, **options):
        if len(descents) == lifetime:
            raise KeyboardInterrupt
        descents.append(minimise(*arguments, **options))
        return descents[-1]

    monkeypatch.setattr(effort_module, "minimise", mortal)
    lifetime = None
    whole, count = identify(data), len(descents)
    lifetime = count + count // 2
    with pytest.raises(KeyboardInterrupt):
        identify(data, effort=Effort(10, journal=tmp_path))
    lifetime = None
    resumed = identify(data, effort=Effort(10, journal=tmp_path))
    assert count > 1 and len(descents) == 2 * count
    assert equation.coefficients(resumed) == equation.coefficients(whole)


def test_terms_can_be_known_forbidden_or_listed():
    data = from_first_frames(solved(burgers, waves()))
    known = terms(identify(data, known={"u_xx": 0.1}))
    assert known["∇²u"] == 0.1 and known["u ∂u/∂x"] == pytest.approx(-1, rel=0.01)
    assert "u ∂u/∂x" not in terms(identify(data, forbid=["u * u_x"], tolerance=0.9))
    assert terms(identify(data, terms=["u_xx", "u*u_x", "u"]))["u"] == pytest.approx(0, abs=0.01)
    for option in ("terms", "forbid"):
        with pytest.raises(lfno.InputError, match=r"no term 'u\*ux'.*closest are 'u\*u_x'"):
            identify(data, **{option: ["u*ux"]})


def test_a_term_outside_the_library_gives_an_approximation_until_it_is_added(
    lfno_cli, tmp_path, capsys
):
    data = from_first_frames(solved(lambda u: 0.1 * d(u, 2) + np.sin(u), 5 * waves()))
    assert equation.why_approximate(identify(data, tolerance=1e-2))
    manual = (Path(__file__).parents[2] / "docs" / "fields.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {"__name__": __name__})
    np.savez(tmp_path / "u.npz", response=data.response, initial=data.initial, spacing=SPACING)
    lfno_cli(
        "fit --task file --operator picard --model.tolerance 1e-3 --data.path",
        tmp_path / "u.npz",
        "--run_dir",
        tmp_path / "run",
    )
    expected = {"∇²response": 0.1, "sin(response)": 1}
    assert terms(lfno.load(tmp_path / "run")) == pytest.approx(expected, rel=0.01)
    capsys.readouterr()
    lfno_cli("inspect", tmp_path / "run")
    printed = capsys.readouterr().out
    assert "sin(response)" in printed and "deviation" in printed and "approx" not in printed


def test_a_new_move_is_taken_where_it_gains():
    class Decay(FieldMove):
        rank = 0

        def propose(self, fitter, model):
            if not model.options.get("known"):
                yield fitter.fit(fitter.changed(model, known={"u": -0.5}))

    data = from_first_frames(solved(lambda u: 0.1 * d(u, 2) - 0.5 * u, waves()))
    assert terms(identify(data, terms=["u_xx"], order=1)) == pytest.approx(
        {"u": -0.5, "∇²u": 0.1}, rel=0.01
    )


def test_data_with_one_frame_is_refused():
    with pytest.raises(lfno.InputError, match="marches in time"):
        identify(from_first_frames(waves()[:, None, None]))


def test_odd_derivatives_are_exact_at_any_step():
    data = from_first_frames(solved(lambda u: 0.5 * d(u) - d(u, 3), waves(1), steps=3))
    options = {"terms": ["u_x", "u_xxx"], "boundary": "periodic", "size": [8], "power": 0}
    surrogate = lfno.Surrogate(Blueprint(lfno.FieldPicard, **options), DataSpec.of(data, SPACING))
    surrogate.operator.reaction.coefficients.data[:] = torch.tensor([0.5, -1])
    surrogate.operator.start.data[0, 0] = 1
    assert torch.allclose(surrogate.respond(data), data.response, atol=1e-6)


def test_the_normal_equations_give_the_gradient_in_weights_and_starts():
    data = from_first_frames(solved(burgers, waves(2), steps=4))
    options = {"terms": ["u_xxx", "u*u_x", "div(u*u*grad(u))"], "boundary": "periodic"}
    blueprint = Blueprint(lfno.FieldPicard, **options, size=[12], residual=1e-12)
    surrogate = lfno.Surrogate(blueprint, DataSpec.of(data, SPACING))
    surrogate.operator.reaction.coefficients.data[:] = torch.tensor([0.2, -0.5, 0.1])
    shots = Shots.of(surrogate, data, STEP)
    starts = {"patterns": torch.tensor(waves(3)[:, None]), "amplitudes": torch.randn(2, 3).double()}
    starts["first"] = shots.target[:, :, 0]
    sizes = natural_sizes(surrogate.operator, shots)
    problem = Problem(surrogate.operator, Shots(**vars(shots) | starts), sizes, Effort())
    vector = problem.vector()
    nudges = 1e-5 * np.eye(len(vector))
    slopes = [np.log(problem(vector + x).loss / problem(vector - x).loss) / 2e-5 for x in nudges]
    assert problem(vector).linearise().gradient == pytest.approx(slopes, abs=1e-4)


@given(st.integers(1, 3), st.integers(0, 2), st.lists(st.booleans(), min_size=1, max_size=2))
def test_every_term_has_a_name_of_its_own(species, inputs, periodic):
    vocabulary = Vocabulary(species, (0.0,) * (species + inputs), tuple(periodic), degree=3)
    entries = list(dict.fromkeys(entry for group in library(vocabulary) for entry in group))
    assert by_name([entry.name(vocabulary) for entry in entries], vocabulary) == entries


@given(st.integers(0, 1000))
def test_subsets_are_found_among_columns_that_are_alike(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(60, 1)) + 0.2 * rng.normal(size=(60, 15))
    chosen = rng.choice(15, 3, replace=False)
    regression = Regression(columns, columns[:, chosen] @ [1, -1, 0.5])
    path = regression.path([frozenset([k]) for k in range(15)], steps=6)
    assert next(x.columns for x in path if x.residual < 1e-9) == set(chosen.tolist())


def test_noise_is_measured_and_counted():
    smooth = torch.tensor(solved(burgers, waves(20)))
    noise = 0.03 * torch.randn_like(smooth)
    assert float(noise_level(smooth + noise)) == pytest.approx(0.03, rel=0.1)
    assert independent_values(noise, noise.numel()) > 0.8 * noise.numel()
    assert independent_values(smooth, smooth.numel()) < 0.05 * smooth.numel()

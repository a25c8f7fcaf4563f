from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import datamodules as dm
import lfno
from lfno.data import DataSpec, Trajectories
from lfno.identify.effort import Effort
from lfno.identify.fields.method import FieldMethod
from lfno.identify.method import Experiments
from lfno.inference.equation import learned_terms
from lfno.parabolic import Laplacian
from lfno.training import Blueprint
from lfno.training.metrics import relative_errors


def search(train, validation, spacing, tolerance=3e-4, **options):
    blueprint, spec = Blueprint(lfno.FieldPicard, **options), DataSpec.of(train, spacing)
    method = FieldMethod(Experiments(spec, spacing, train, validation))
    return method.search(blueprint, Effort(20), tolerance, seed=0).surrogate


def learn(equation, forcing=None, step=0.08, tolerance=3e-4, **options):
    splits = dm.SimulatedData(
        equation, forcing, samples=12, steps=17, step=step, outputs="all"
    ).splits
    surrogate = search(splits.train, splits.validation, splits.spacing, tolerance, **options)
    with torch.no_grad():
        assert relative_errors(surrogate.respond(splits.test), splits.test).mean() < 4 * tolerance
    return surrogate


def assert_terms(surrogate, expected, tolerance=0.01):
    (side,) = learned_terms(surrogate).values()
    found = {term.replace("response", "u"): x for term, x in side.items()}
    assert found == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("boundary", ["dirichlet", "neumann", "periodic"])
def test_it_finds_the_boundary_and_the_equation(boundary):
    surrogate = learn(dm.AllenCahn(boundary=boundary, diffusion=0.01, points=40, modes=4))
    assert surrogate.operator.box.ends == ((boundary, boundary),)
    assert_terms(surrogate, {"∇²u": 0.01, "u": 1, "u u u": -1})


def test_a_known_spectrum_or_reaction_is_kept_while_the_rest_is_learned():
    equation = dm.FisherKPP(diffusion=0.01, points=40, modes=2)
    assert_terms(learn(equation, diffusion=[0.01]), {"∇²u": 0.01, "u": 1, "u u": -1})
    known = learn(equation, reaction=[0, 1, -1])
    assert_terms(known, {"∇²u": 0.01, "u": 1, "u u": -1})
    assert len(known.operator.reaction.terms) == 1


@dataclass(frozen=True, kw_only=True)
class Fractional(dm.AllenCahn):
    def linear(self, laplacian):
        return {(0, 0): -0.03 * np.abs(laplacian) ** 0.7}


def test_it_learns_a_fractional_spectrum():
    operator = learn(Fractional(points=40, modes=4)).operator
    assert operator.spectrum[0, 1].item() == pytest.approx(0.7, abs=0.01)


def test_it_learns_a_beam_from_its_displacement_and_velocity():
    operator = learn(dm.Beam(points=30), dm.BeamLoad(), step=0.02, tolerance=1e-3).operator
    assert (operator.order, operator.species) == (2, 1)


def test_it_learns_robin_ends_on_a_noisy_record():
    linear = Laplacian(diffusion=0.05, boundary="robin", robin=3.0)
    x, rng = np.linspace(0, 1, 33), np.random.default_rng(0)
    start = rng.normal(size=(10, 3)) @ np.cos(np.outer([0, 2, 5], x))
    fields = np.stack([linear.semigroup(start, 0.1 + 0.05 * k) for k in range(20)], axis=1)
    clean = torch.tensor(fields)[:, None]
    data = Trajectories(clean + 0.005 * torch.randn_like(clean), initial=clean[:, :, 0])
    surrogate = search(data[:7], data[7:], (0.05, 1 / 32))
    assert surrogate.operator.robin.abs().flatten().tolist() == pytest.approx([3, 3], rel=0.05)


def bare(**options):
    operator = lfno.FieldPicard(1, 1, size=[6], initial_channels=1, **options)
    operator.reaction.coefficients.data[:] = torch.tensor([0.1, 1.0, 0.3, -2.0, 1.0])
    operator.start.data[0, 0] = 1
    return operator


@pytest.mark.parametrize("order", [1, 2])
def test_the_gradient_at_the_fixed_point_is_exact(order):
    operator = bare(order=order, residual=1e-13)
    signal, initial = (
        torch.randn(1, 1, *grid).double().requires_grad_() for grid in ((3, 5), (5,))
    )
    weights = operator.spectrum, operator.reaction.coefficients

    def response(signal, initial, *_):
        return operator(signal, (0.02, 0.25), initial=initial)

    assert torch.autograd.gradcheck(response, (signal, initial, *weights), fast_mode=True)


def test_depth_follows_the_residual_and_memory_does_not():
    signal, initial = torch.randn(2, 1, 6, 9).double(), torch.randn(2, 1, 9).double()
    depths, kept = [], []
    for residual in (1e-3, 1e-12):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, s=saved: s.append(x.numel()) or x, lambda x: x
        ):
            depths.append(sum(bare(residual=residual).solve(signal, (0.02, 1), initial)[1].depths))
        kept.append(sum(saved))
    assert depths[1] > 2 * depths[0] and kept[0] == kept[1]


def test_it_is_fourth_order_in_time_and_causal():
    initial, signal = (
        torch.linspace(-1, 1, 9).double()[None, None],
        torch.zeros(1, 1, 3, 9).double(),
    )
    with torch.no_grad():
        *coarse, fine = (
            bare(max_step=h, residual=1e-13)(signal, (0.1, 1), initial=initial)[:, :, -1]
            for h in (0.025, 0.0125, 0.001)
        )
        assert (coarse[0] - fine).norm() / (coarse[1] - fine).norm() > 12
        pushed = torch.cat([signal[:, :, :2], 1 + signal[:, :, 2:]], dim=2)
        before, after = (bare()(x, (0.1, 1), initial=initial) for x in (signal, pushed))
    assert_close(before[:, :, :2], after[:, :, :2])
    assert (before - after).abs().max() > 0.01


def test_the_command_fits_inspects_and_reports_a_blow_up(lfno_cli, tmp_path, capsys, refusal):
    lfno_cli(
        "fit --task power_law --operator picard --operator.boundary dirichlet --data.steps 20",
        "--data.equation.points 32 --model.tolerance 3e-4 --trainer.max_epochs 1 --run_dir",
        tmp_path / "run",
    )
    assert float(capsys.readouterr().out.split()[1]) < 1e-3
    lfno_cli("inspect", tmp_path / "run")
    assert "u u u" in capsys.readouterr().out
    np.savez(tmp_path / "in.npz", initial=5 * np.sin(np.linspace(0, np.pi, 32))[None, None])
    message = refusal(
        "predict",
        tmp_path / "run",
        "--input",
        tmp_path / "in.npz",
        "--output",
        tmp_path / "out.npz",
    )
    assert float(message.split("blows up at time ")[1].strip(".\n")) == pytest.approx(
        0.02, rel=0.03
    )
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize(
    "operator",
    [
        "basis",
        "basis --operator.basis haar --operator.tied true",
        "basis --operator.basis fourier --operator.boundary periodic --data.equation.boundary "
        "periodic",
        "fno",
        "lno",
        "lfno",
    ],
)
def test_every_operator_learns_from_initial_states(lfno_cli, tmp_path, capsys, operator):
    lfno_cli(
        "fit --task allen_cahn --data.steps 8 --data.equation.points 16 --data.equation.modes 3",
        f"--operator {operator} --trainer.max_steps 100 --run_dir",
        tmp_path,
    )
    assert float(capsys.readouterr().out.split()[1]) < 0.15


def test_tying_leaves_one_hidden_layers_weights():
    tied, untied = (lfno.BasisOperator(1, 1, modes=(2, 3), layers=3, tied=x) for x in (True, False))
    assert (len(tied.hidden), len(untied.hidden)) == (1, 3)

"""ONNX models, run by ONNX Runtime."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import lfno
from lfno.data import Stepping
from lfno.inference.blueprint import Blueprint

pytestmark = pytest.mark.filterwarnings("ignore::lfno.ExtrapolationWarning")
SMALL = {"width": 3, "modes": 3}


def worst_difference(surrogate, path, steps=None):
    """Compare at two batch sizes, as a share of the response's spread."""
    onnx.checker.check_model(path, full_check=True)
    session, random = onnxruntime.InferenceSession(path), np.random.default_rng(0)
    differences = []
    for batch in (2, 5):
        inputs = {}
        for x in session.get_inputs():
            seen, noise = (
                surrogate.spec.statistics[x.name],
                random.normal(size=(batch, *x.shape[1:])),
            )
            inputs[x.name] = (seen.centre[0] + seen.deviation[0] * noise).astype(np.float32)
        expected = surrogate.predict(**inputs, steps=steps)
        spread = max(
            expected.std(2).max(), 0.1 * surrogate.spec.statistics["response"].deviation[0]
        )
        differences.append(np.abs(session.run(None, inputs)[0] - expected).max() / spread)
    return max(differences)


@pytest.mark.parametrize("grid", [(50,), (12, 9, 6)], ids=["series", "fields"])
@pytest.mark.parametrize("kind", ["FNO", "LNO", "LFNO", "GatedLFNO", "BasisOperator"])
def test_every_neural_operator_matches(surrogate_of, tmp_path, kind, grid):
    surrogate = surrogate_of(getattr(lfno, kind), grid, constants=len(grid) > 1, **SMALL)
    result = lfno.export(surrogate, tmp_path / "model", "onnx")
    assert result.difference < 1e-5
    assert worst_difference(surrogate, tmp_path / "model.onnx") < 1e-4


def test_a_longer_record_with_its_names_and_units(surrogate_of, lfno_cli, refusal, tmp_path):
    names, units = {"forcing": ['a"<', "b"]}, {"forcing": ["N", None], "axes": ["s"]}
    surrogate = surrogate_of(lfno.LNO, names=names, labels=units, activation="gelu", **SMALL)
    lfno.save(surrogate, tmp_path / "best.ckpt")
    lfno_cli("export", tmp_path, "--format onnx --steps 301 --output", path := tmp_path / "a.onnx")
    assert worst_difference(surrogate, path, steps=301) < 1e-4
    facts = {x.key: json.loads(x.value) for x in onnx.load(path).metadata_props}
    assert [(x["name"], x["unit"]) for x in facts["forcing"]] == [('a"<', "N"), ("b", "")]
    assert (facts["spacing"], facts["axis_units"], facts["causal"]) == ([0.01], ["s"], True)
    assert "limit" in refusal("export", tmp_path, "--format onnx --steps 99999999 --output x")


class Own(nn.Module):
    def __init__(self, in_channels, out_channels, last=torch.nn.functional.silu):
        super().__init__()
        self.filter, self.last = nn.Conv1d(in_channels, out_channels, 3, padding=1), last

    def forward(self, signal, spacing=None):
        return self.last(self.filter(signal).roll(2, -1))


def test_a_users_own_operator_exports_or_is_refused(surrogate_of, tmp_path):
    def overwritten(x):
        x[..., :9].mul_(2)
        return x

    surrogate = surrogate_of(Own)
    lfno.export(surrogate, tmp_path / "own", "onnx")
    assert worst_difference(surrogate, tmp_path / "own.onnx") < 1e-4
    for last, reason in {
        lambda x: x.sort().values: "aten.sort",
        lambda x: torch.from_numpy(x.numpy().copy()): "outside torch",
        overwritten: "differs from `predict`",
    }.items():
        with pytest.raises(lfno.LfnoError, match=reason):
            lfno.export(surrogate_of(Own, last=last), tmp_path / "refused", "onnx")
    assert not (tmp_path / "refused.onnx").exists()


def test_an_operator_that_steps_from_frame_to_frame(surrogate_of, tmp_path):
    spec = surrogate_of(lfno.FNO, (6, 10), constants=True).spec
    blueprint = Blueprint(lfno.GatedLFNO, space="waves", layers=2, **SMALL)
    surrogate = lfno.Surrogate(blueprint, replace(spec, stepping=Stepping(1, True))).eval()
    lfno.export(surrogate, tmp_path / "model", "onnx", steps=9)
    assert worst_difference(surrogate, tmp_path / "model.onnx") < 1e-4

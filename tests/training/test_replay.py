"""A step that is replayed as a CUDA graph is the step that Python would have taken."""

import pytest
import torch
from torch import nn

import lfno
from lfno.training import replay

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
SMALL = {"data.samples": 22, "data.batch_size": 4, "trainer.max_epochs": 2}
EPOCHS = {"data.batches_per_epoch": 12}


def test_only_a_module_that_is_all_ours_is_known_to_be_replayable():
    class Own(lfno.FNO):
        pass

    watched = lfno.FNO(1, 1)
    watched.project.register_forward_hook(lambda *_: None)
    assert replay.is_replayable(nn.Sequential(lfno.FNO(1, 1), lfno.GatedLFNO(1, 1)))
    for module in (Own(1, 1), watched, lfno.Picard(1, 1), lfno.FieldPicard(1, 1)):
        assert not replay.is_replayable(nn.Sequential(module))


def test_replaying_on_a_cpu_is_refused(refusal, tmp_path):
    options = "--data.samples 12 --data.steps 32 --trainer.accelerator cpu --model.compile replay"
    assert "CUDA" in refusal(
        "fit --task duffing_c05 --operator fno", options, "--run_dir", tmp_path
    )


@GPU
@pytest.mark.parametrize(
    ("task", "operator", "options"),
    [
        ("duffing_c05", "lfno", EPOCHS),
        ("duffing_c05", "lfno", {"recipe": "paper"}),  # Its last batch is smaller.
        ("duffing_c05", "lno", EPOCHS | {"trainer.accumulate_grad_batches": 2}),
        ("duffing_c05", "fno", EPOCHS | {"model.loss": "h1"}),
        ("heat", "lfno", EPOCHS),
        ("heat", "basis", EPOCHS),
        ("allen_cahn", "lfno", EPOCHS | {"model.stepping": True}),
        ("darcy", "lfno", EPOCHS | {"data.equation.points": 12, "data.validation_share": 0.1}),
    ],
)
def test_a_replayed_fit_equals_the_plain_one(task, operator, options, tmp_path, monkeypatch):
    graphs, record = [], replay._Recording
    monkeypatch.setattr(replay, "_Recording", lambda *x: graphs.append(record(*x)) or graphs[-1])
    options = SMALL | options | {"trainer.accelerator": "gpu", "trainer.precision": 64}

    def fit(how):
        own = options | {"model.compile": how}
        return lfno.fit(task=task, operator=operator, run_dir=tmp_path / str(how), options=own)

    plain = fit(False)
    assert not graphs
    replayed = fit("auto")
    assert 1 <= len(graphs) <= 2
    torch.testing.assert_close(replayed.state_dict(), plain.state_dict(), rtol=1e-5, atol=1e-7)

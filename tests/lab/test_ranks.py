"""Several processes over gloo, on loopback."""

import json
import socket

import pytest
import torch
from torch.testing import assert_close

from lfno.identify.rigs.method import RigMethod
from lfno.inference import checkpoint
from lfno.runs import auto

ODE = "--task duffing_c05 --data.samples 74 --data.test_share 0.5 --data.steps 120 --data.step 0.05"
FITS = {
    "adam": f"{ODE} --operator lno --operator.layers 1 --data.batch_size 5 "
    "--data.batches_per_epoch 6"
    " --trainer.max_epochs 2 --trainer.precision 64",
    "picard": f"{ODE} --operator picard --operator.states 2 --operator.units [1,0,0] "
    "--data.batch_size 9"
    " --model.search_budget 0.3 --trainer.max_epochs 2",
    "auto": f"{ODE} --operator auto --data.forcing Multisine "
    "--data.batch_size 5 --data.batches_per_epoch 3 --trainer.max_epochs 2 --trainer.precision 64",
    "stepping": "--task allen_cahn --data.samples 74 --data.steps 8 --data.equation.points 24"
    " --operator lfno --operator.layers 1 --data.batch_size 5 --data.batches_per_epoch 6"
    " --trainer.max_epochs 2 --trainer.precision 64",
    "fields": "--task allen_cahn --data.samples 74 --data.steps 8 --data.equation.points 24"
    " --operator picard --model.tolerance 0.01 --data.batch_size 5 --trainer.max_epochs 2",
}


def assert_same(one, other):
    weights = [checkpoint.read(folder / "last.ckpt")["state_dict"] for folder in (one, other)]
    # A coefficient that is not fitted has NaN for its deviation. Nothing else may have.
    assert all(x.isfinite().all() for name, x in weights[0].items() if "deviations" not in name)
    assert_close(*weights, rtol=1e-5, atol=1e-7, equal_nan=True)
    metrics = [json.loads((folder / "metrics.json").read_text()) for folder in (one, other)]
    for name in ("test/rel_l2", "test/rmse", "test/max_error", "val/rel_l2", "train/steps"):
        assert metrics[0][name] == pytest.approx(metrics[1][name], rel=1e-4)
    samples = [
        (folder / "curve.csv").read_text().split()[-1].split(",")[3] for folder in (one, other)
    ]
    assert samples[0] == samples[1]


def test_two_ranks_match_one_process_on_37_test_samples(lfno_cli, finish, tmp_path, monkeypatch):
    commands = [f"fit {x} --config two_cpu_ranks --run_dir {k}".split() for k, x in FITS.items()]
    (tmp_path / "fits.py").write_text(  # The ranks take longer to start than to fit.
        "from lfno.identify.rigs.method import RigMethod\nRigMethod.budget = lambda self: 1e-6\n"
        "from lfno.runs import auto\nauto.WORTH_CORRECTING = 1\n"
        f"from lfno.cli.main import main\nfor command in {commands}:\n    main(command)\n"
    )
    monkeypatch.setattr(RigMethod, "budget", lambda self: 1e-6)  # So that `auto` goes on to LFNO,
    monkeypatch.setattr(auto, "WORTH_CORRECTING", 1)  # on the residual.
    output = finish("python fits.py", WANDB_MODE="offline")
    assert output.count("test samples        37") == len(FITS)
    for name, options in FITS.items():
        lfno_cli("fit", options, "--run_dir", tmp_path / f"{name}-alone")
        assert len(list((tmp_path / name / "wandb").glob("offline-run-*"))) == 1
        assert_same(tmp_path / f"{name}-alone", tmp_path / name)
    assert_same(tmp_path / "auto-alone" / "residual", tmp_path / "auto" / "residual")


NOTEBOOK = """
import lfno
from lfno.runs.request import Request

for name, words in {fits}.items():
    request = Request().with_words(words.split())
    options = dict(request.options) | {{"trainer.devices": 2, "trainer.strategy": "ddp_notebook"}}
    surrogate = lfno.fit(**request.chosen, run_dir=name, options=options)
    assert surrogate.metrics["train/steps"] > 0
"""


def test_two_ranks_in_a_notebook_match_one_process(lfno_cli, finish, tmp_path):
    fits = {name: FITS[name] for name in ("adam", "picard")}
    (tmp_path / "notebook.py").write_text(NOTEBOOK.format(fits=fits))
    finish("python notebook.py", WANDB_MODE="offline")
    for name, options in fits.items():
        lfno_cli("fit", options, "--run_dir", tmp_path / f"{name}-alone")
        assert_same(tmp_path / f"{name}-alone", tmp_path / name)


def test_the_ranks_wait_for_rank_0_past_their_timeout(finish, tmp_path):
    (tmp_path / "patient.py").write_text(
        "import datetime, os, time, torch.distributed as ranks\n"
        "from lfno.training.ranks import on_rank_zero\n"
        "rank, timeout = int(os.fork() == 0), datetime.timedelta(seconds=2)\n"
        f"ranks.init_process_group('gloo', 'file://{tmp_path}/store', timeout, 2, rank)\n"
        "print(on_rank_zero(lambda: time.sleep(3) or f'found by {rank}'), flush=True)\n"
        "ranks.barrier()\n"
    )
    assert finish("python patient.py", GLOO_SOCKET_IFNAME="lo").count("found by 0") == 2


def test_two_nodes_under_torchrun_generate_the_data_once(lfno_cli, launch, tmp_path):
    (tmp_path / "counted.py").write_text(
        "import datamodules\n"
        "class Duffing(datamodules.Duffing):\n"
        "    def simulate(self, *arguments):\n"
        "        print('simulating', flush=True)\n"
        "        return super().simulate(*arguments)\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nodes = [
        launch(
            f"torchrun --nnodes 2 --node-rank {rank} --master-addr 127.0.0.1 --master-port {port} "
            f"-m lfno fit {FITS['adam']} --data.equation counted.Duffing --trainer.num_nodes 2 "
            "--trainer.strategy ddp --trainer.accelerator cpu --run_dir two",
            GLOO_SOCKET_IFNAME="lo",
        )
        for rank in (0, 1)
    ]
    output = "".join(node.communicate(timeout=200)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0], output
    assert output.count("simulating") == 1
    lfno_cli("fit", FITS["adam"], "--run_dir", tmp_path / "one")
    assert_same(tmp_path / "one", tmp_path / "two")


TINY = f"{ODE} --operator.layers 2 --data.batches_per_epoch 20 --trainer.max_epochs 3"
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
ON_A_GPU = (
    "--trainer.precision 16-mixed",
    "--trainer.precision bf16-mixed",
    "--trainer.precision 64",
    "--trainer.accumulate_grad_batches 2 --data.batches_per_epoch 40",
    "--model.compile true",
    "--config gpu",
)


@pytest.mark.parametrize(
    "options",
    [
        "--trainer.precision bf16-mixed",
        "--trainer.precision 64",
        "--trainer.accumulate_grad_batches 2 --data.batches_per_epoch 40",
        "--operator fno --model.compile aot_eager --data.resident true",
        *(pytest.param(f"--trainer.accelerator gpu {options}", marks=GPU) for options in ON_A_GPU),
    ],
)
def test_each_way_of_computing_learns(lfno_cli, tmp_path, capsys, options):
    lfno_cli("fit", TINY, options, "--run_dir", tmp_path)
    assert float(capsys.readouterr().out.split()[1]) < 0.4
    assert json.loads((tmp_path / "metrics.json").read_text())["train/steps"] == 60


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
def test_several_gpus_match_one_process(lfno_cli, finish, tmp_path):
    lfno_cli("fit", FITS["adam"], "--run_dir", tmp_path / "one")
    finish(f"lfno fit {FITS['adam']} --config gpus --run_dir all")
    assert_same(tmp_path / "one", tmp_path / "all")

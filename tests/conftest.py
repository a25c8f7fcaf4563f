import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from lfno.cli.main import main

os.environ |= {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)  # NumPy has started its threads already.

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["LFNO_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def lfno_cli():
    """Run `lfno` in this process. Strings are split into words, and paths are not."""

    def run(*parts):
        main(
            [
                word
                for part in parts
                for word in (part.split() if isinstance(part, str) else [str(part)])
            ]
        )

    return run


@pytest.fixture
def refusal(lfno_cli, capsys):
    """Run `lfno`, expect a non-zero exit, and return its message."""

    def run(*parts):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            lfno_cli(*parts)
        assert stop.value.code == 1
        message = capsys.readouterr().err
        assert message.count("lfno: error:") == 1
        return message

    return run

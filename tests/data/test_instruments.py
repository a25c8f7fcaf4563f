"""A file of each format, written by that format's own library, through `fit` and `predict`."""

import numpy as np
import pytest
import scipy.signal
from instruments import SAVERS, STEP, names_and_units
from numpy.testing import assert_allclose

import lfno
from datamodules.files.readers import ArrayFile

FORCE = np.random.default_rng(0).normal(size=600)
POSITION = scipy.signal.lfilter([0, 0.3], [1, -0.7], FORCE)
FORMATS = ["csv.gz", "xlsx", "parquet", "nc", "wav", "tdms", "lvm", "uff", "mf4"]


@pytest.mark.filterwarnings("ignore:This model.s fit failed")  # One step of training is enough.
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_format_is_fitted_and_predicted_with_its_step_and_units(tmp_path, lfno_cli, suffix):
    path, run, output = tmp_path / f"rig.{suffix}", tmp_path / "run", tmp_path / "response.csv"
    SAVERS[path.name](path, FORCE, POSITION)
    (force, position), units = names_and_units(path.name)
    lfno_cli(
        f"fit --task file --data.inputs {force} --data.outputs {position} --data.path",
        path,
        "--operator fno --operator.width 4 --trainer.max_steps 1 --run_dir",
        run,
    )
    surrogate = lfno.load(run)
    assert surrogate.spec.spacing == (STEP,)
    assert surrogate.spec.units == {"forcing": units[:1], "response": units[1:], "axes": ["s"]}
    lfno_cli("predict", run, "--input", path, "--output", output)
    written = ArrayFile(output)
    assert_allclose(written["time"], STEP * np.arange(len(FORCE)), atol=1e-12)
    assert_allclose(written[position], surrogate.predict(FORCE[None, None])[0, 0], atol=1e-6)
    assert [written.unit("time"), written.unit(position)] == ["s", units[1]]

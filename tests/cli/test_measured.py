"""Long records, from files and from Python."""

import re
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lfno
from datamodules.files.readers import ArrayFile
from lfno.data import DataSpec, Trajectories
from lfno.inference import surrogate as surrogate_module
from lfno.reporting.evaluation import Evaluation
from lfno.reporting.spectra import plot_frequency_response
from lfno.training import Blueprint

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, folder, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    example("rig_csv.py", folder := tmp_path_factory.mktemp("rig"))
    return folder


def table(path, **options):
    return pd.read_csv(path, sep=";", decimal=",", **options)


def test_a_rigs_table_is_predicted_to_its_noise_from_the_first_row(rig):
    predicted, measured = table(rig / "response.csv"), table(rig / "new.csv", skiprows=[0, 2])
    assert list(predicted) == ["Time [s]", "position [mm]"]
    assert_allclose(predicted["Time [s]"], measured["Time"])
    assert np.std(predicted["position [mm]"] - measured["Position"]) < 1.3 * 2e-3
    assert all(
        (rig / "logs/rig" / f"{name}.png").exists() for name in ("frequency_response", "residual")
    )
    poles = lfno.linearise(lfno.load(rig / "logs/rig")).poles
    assert np.abs(poles).min() == pytest.approx(300**0.5, rel=0.02)


@pytest.mark.parametrize("suffix", [".tsv", ".npy", ".npz", ".mat", ".h5", ".pt"])
def test_every_output_format_holds_the_same_response(rig, lfno_cli, tmp_path, suffix):
    lfno_cli(
        "predict",
        rig / "logs/rig",
        "--input",
        rig / "new.csv",
        "--output",
        tmp_path / f"position{suffix}",
    )
    stored = ArrayFile(tmp_path / f"position{suffix}")["position"]
    assert_allclose(np.ravel(stored[...]), table(rig / "response.csv")["position [mm]"], atol=1e-12)


def test_a_folder_is_predicted_file_by_file_and_keeps_timestamps_and_text(rig, lfno_cli, tmp_path):
    (tmp_path / "in").mkdir()
    stamps = pd.date_range("2026-01-02", periods=40, freq="10ms").strftime("%Y-%m-%d %H:%M:%S.%f")
    for name in ("a.csv", "b.csv"):
        pd.DataFrame({"=when": stamps, "force": 1.0}).to_csv(tmp_path / "in" / name, index=False)
    lfno_cli(
        "predict",
        rig / "logs/rig",
        "--data.time =when --input",
        tmp_path / "in",
        "--output",
        tmp_path / "out",
    )
    assert pd.read_csv(tmp_path / "out/b.csv")["'=when"].tolist() == list(stamps)


def test_predict_refuses_what_it_cannot_use_before_reading_it(rig, refusal, tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:  # 8 TB each, none of it written.
        for name in ("force", "t"):
            file.create_dataset(name, (10**12,), "f8", chunks=(10**4,))
    np.savez(tmp_path / "turned.npz", force=np.sin(np.outer(np.arange(500), [0.03, 0.05, 0.11])))
    command = "predict", rig / "logs/rig", "--output", tmp_path / "out.npz", "--input"
    assert "the limit is" in refusal(*command, tmp_path / "huge.h5")
    assert "the limit is" in refusal(*command, tmp_path / "huge.h5", "--data.time t")
    assert "looks transposed" in refusal(*command, tmp_path / "turned.npz")
    assert "known_outputs" in refusal(*command, rig / "new.csv", "--data.known_outputs -5")


def test_the_frequency_response_is_drawn_only_where_the_input_excites_it():
    rng, lag = np.random.default_rng(0), ([0.3], [1, -0.7])
    forcing = scipy.signal.lfilter(*scipy.signal.butter(8, 0.2), rng.normal(size=(1, 1, 8000)))
    clean = scipy.signal.lfilter(*lag, forcing)
    noisy, counted = clean + rng.normal(0, 1e-3, clean.shape), np.ones((1, 8000), bool)
    evaluation = Evaluation(noisy, clean, None, None, (1.0,), ["y"], counted)
    hertz, gain = plot_frequency_response(evaluation, forcing, ["u"]).axes[0].lines[0].get_data()
    drawn = np.isfinite(gain)
    assert drawn[hertz < 0.1].all() and not drawn[hertz > 0.3].any()
    assert_allclose(gain[drawn], np.abs(scipy.signal.freqz(*lag, hertz[drawn], fs=1)[1]), rtol=0.25)


def test_the_other_examples_run(tmp_path, capsys):
    example("own_equation.py", tmp_path)
    printed = capsys.readouterr().out
    assert max(map(float, re.findall(r"test/rel_l2 +(\S+)", printed))) < 1e-3
    assert re.search(r"0\.0(5|49)\d* ∇²u - (1|0\.99)[.\d]* u ∂u/∂x", printed)
    example("optimise_forcing.py", tmp_path)
    assert float(capsys.readouterr().out.split()[-1].rstrip(".")) < 0.01


def test_an_own_operator_is_compared_with_ours(tmp_path, capsys, monkeypatch):
    example("own_operator.py", tmp_path, "30")
    assert re.search(r"Convolutions +1 +0\.\d+", capsys.readouterr().out)


def test_a_windowed_operator_predicts_a_record_of_any_length(tmp_path):
    rng = np.random.default_rng(0)
    forcing = scipy.signal.lfilter(*scipy.signal.butter(4, 0.1), rng.normal(size=9000))
    response = scipy.signal.lfilter([0.3], [1, -0.7], forcing)
    options = {"trainer.max_steps": 150, "data.window": 128, "operator.layers": 2}
    surrogate = lfno.fit(
        forcing[:6000],
        response[:6000],
        spacing=1,
        operator="lfno",
        run_dir=tmp_path,
        options=options,
    )
    assert surrogate.metrics["test/rel_l2"] < 0.05
    for length in (70, 128, 3000):
        predicted, _ = surrogate.predict(
            forcing[None, None, 6000 : 6000 + length], return_in_range=True
        )
        assert (
            np.std((predicted[0, 0] - response[6000 : 6000 + length])[32:]) < 0.06 * response.std()
        )


def test_a_scarce_record_gets_an_ensemble_that_saves_and_streams(tmp_path):
    rng = np.random.default_rng(0)
    forcing = np.repeat(rng.normal(size=40), 10)
    clean = np.tanh(scipy.signal.lfilter([0, 0.2], [1, -0.8], forcing))
    options = {"operator.members": 3, "operator.states": 1, "trainer.max_epochs": 1}
    noisy = clean + rng.normal(0, 0.01, 400)
    lfno.fit(forcing, noisy, spacing=1, operator="picard", run_dir=tmp_path, options=options)
    surrogate = lfno.load(tmp_path)
    stream, whole = surrogate.stream(), surrogate.predict(forcing[None, None])
    assert len(surrogate.operator.members) == 3 and np.std(whole[0, 0] - clean) < 0.02
    assert_allclose(
        np.concatenate([stream.predict(x[None, None]) for x in np.split(forcing, 2)], 2), whole
    )


def bare(kind, **options):
    data = Trajectories(torch.randn(2, 1, 64).double() * 9, torch.randn(2, 1, 64).double() * 9)
    return lfno.Surrogate(Blueprint(kind, **options), DataSpec.of(data, (0.1,)))


@given(st.lists(st.integers(1, 59), max_size=6, unique=True))
def test_a_stream_with_look_ahead_lags_and_then_catches_up(cuts):
    surrogate, forcing = (
        bare(lfno.Picard, interpolation="sinc"),
        np.random.default_rng(0).normal(size=(2, 1, 60)),
    )
    stream = surrogate.stream()
    pieces = [stream.predict(piece) for piece in np.split(forcing, sorted(cuts), axis=2)]
    assert sum(piece.shape[2] for piece in pieces) == 51
    assert_allclose(
        np.concatenate([*pieces, stream.finish()], 2), surrogate.predict(forcing), atol=1e-12
    )


def test_a_streams_end_is_checked_and_typed_like_its_pieces():
    surrogate = bare(lfno.Picard, interpolation="sinc", units=(0, 0, 0))
    surrogate.operator.readout.data *= 1e4
    stream = surrogate.stream()
    stream.predict(np.full((1, 1, 9), 5, np.float32))
    assert stream.in_range.all()
    with pytest.warns(lfno.ExtrapolationWarning):
        assert stream.finish().dtype == np.float32
    assert not stream.in_range.any()


def test_a_few_outputs_give_the_initial_state():
    surrogate, forcing = (
        bare(lfno.Picard, states=2),
        np.random.default_rng(0).normal(size=(1, 1, 300)),
    )
    later, truth = forcing[:, :, 100:], surrogate.predict(forcing)[:, :, 100:]
    errors = [
        np.abs(surrogate.predict(later, measured=x) - truth)[..., 5:].max()
        for x in (None, truth[..., :20])
    ]
    assert errors[1] < errors[0] / 20


def test_lno_cuts_a_long_record_without_changing_it(monkeypatch):
    surrogate, forcing = bare(lfno.LNO), np.random.default_rng(0).normal(size=(1, 1, 9000))
    whole = surrogate.predict(forcing)
    monkeypatch.setattr(surrogate_module, "_BLOCK", 1024)
    assert surrogate._windows(9000, 0.1)
    assert_allclose(surrogate.predict(forcing), whole, atol=1e-4)


@pytest.mark.filterwarnings("error:(?s).*class_path")
def test_python_takes_records_of_unequal_length_and_refuses_what_it_cannot_use(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("JSONARGPARSE_DEPRECATION_WARNINGS", "all")  # Or it warns once a process.
    forcing = [np.sin(0.05 * (k + 1) * np.arange(80 + 9 * k)) for k in range(6)]
    lag = scipy.signal.StateSpace(-1.0, 1.0, 1.0, 0.0)
    response = [scipy.signal.lsim(lag, f, 0.1 * np.arange(len(f)))[1] for f in forcing]
    options = {"operator": "picard", "model.tolerance": 1e-3}
    surrogate = lfno.fit(forcing, response, spacing=0.1, run_dir=tmp_path, options=options)
    assert surrogate.metrics["test/rel_l2"] < 2e-3
    with pytest.raises(lfno.InputError, match="spacing"):
        lfno.fit(forcing, response)
    with pytest.raises(lfno.InputError, match="number of records"):
        lfno.fit(forcing[1:], response, spacing=0.1)

"""Wild readings count as missing, and true peaks do not."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import FileData
from datamodules.records.views import View
from datamodules.records.wild import without_wild_readings

SIGNAL = np.random.default_rng(0).normal(size=600)


def blanked(values, forcing=SIGNAL):
    inputs = None if forcing is None else [View("u", forcing, ["time"])]
    view, _ = without_wild_readings(View("y", values, ["time"]), inputs=inputs)
    return np.flatnonzero(np.isnan(view.read())).tolist()


@given(st.dictionaries(st.integers(0, 599), st.sampled_from([9.9e37, -9999, 1e300]), max_size=5))
def test_every_kind_of_wild_reading_in_a_record_is_found(faults):
    values = 293 + SIGNAL
    values[list(faults)] = list(faults.values())
    assert blanked(values) == sorted(faults)


def test_impulses_and_quick_decays_are_kept():
    impulse = np.where(np.arange(600) == 9, 1.0, 0.0)
    assert not blanked(impulse) and not blanked(impulse + 1e-16 * SIGNAL, None)
    assert not blanked(impulse + 1e-4 * SIGNAL, impulse) and blanked(impulse + 1e-4 * SIGNAL) == [9]
    assert not blanked(0.2 ** np.arange(600) + 1e-9 * SIGNAL)


@pytest.mark.parametrize("column", ["u", "y"])
def test_a_wild_reading_sets_no_scale_and_no_warm_up(tmp_path, column):
    columns = {"u": SIGNAL.copy(), "y": np.convolve(SIGNAL, np.ones(5))[:600]}
    specs = []
    for name, reading in ("gap", np.nan), ("wild", 9.9e37):
        columns[column][100] = reading
        np.savez(path := tmp_path / f"{name}.npz", **columns)
        specs.append(FileData(path, inputs="u", outputs="y", spacing=1.0).spec)
    assert [spec.wild for spec in specs] == [{}, {column: 9.9e37}]
    assert replace(specs[1], wild={}) == specs[0]

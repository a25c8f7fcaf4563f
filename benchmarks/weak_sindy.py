"""PySINDy's weak form as a peer. It is told the right terms, and tuned against the truth."""

from itertools import product

import numpy as np
import pysindy

# PySINDy's name for each term, given the two fields u and h = u² / 2.
NAMES = {"∇²u": "u_11", "∂³u/∂x³": "u_111", "∇⁴u": "u_1111", "u ∂u/∂x": "h_1"}
TEST_FUNCTIONS = 400
Setting = tuple[int, int, int]
"""How many half-widths of a test function span space, and time; and its power."""
SETTINGS: list[Setting] = list(product((4, 8, 16), (3, 6), (4, 8)))


def errors(
    fields: list[np.ndarray], spacing: list[float], truth: dict[str, float], setting: Setting
) -> list[float]:
    """Return the error of the worst coefficient, for each of some fields shaped (time, x)."""
    t, x = (step * np.arange(count) for step, count in zip(spacing, fields[0].shape, strict=True))
    across, along, power = setting
    np.random.seed(0)  # noqa: NPY002  It places its test functions by this generator.
    library = pysindy.WeakPDELibrary(
        pysindy.PolynomialLibrary(1, include_bias=False),
        derivative_order=max(len(NAMES[term]) - len("u_") for term in truth),
        spatiotemporal_grid=np.stack(np.meshgrid(x, t, indexing="ij"), axis=-1),
        include_interaction=False,
        K=TEST_FUNCTIONS,
        H_xt=[x[-1] / across, t[-1] / along],
        p=power,
    )
    # The draws go through together as channels, since most of the time is spent on each function.
    channels = np.stack([part for u in fields for part in (u.T, u.T**2 / 2)], axis=-1)
    columns = np.asarray(library.fit_transform(channels))
    rates = np.asarray(library.convert_u_dot_integral(channels))
    draws = [f"{draw}{name}" for draw in range(len(fields)) for name in "uh"]
    names, found = library.get_feature_names(draws), []
    for draw in range(len(fields)):
        chosen = columns[:, [names.index(f"{draw}{NAMES[term]}") for term in truth]]
        fitted = np.linalg.lstsq(chosen, rates[:, 2 * draw])[0]
        found.append(float(np.abs(fitted / list(truth.values()) - 1).max()))
    return found


def tuned(fields: list[np.ndarray], spacing: list[float], truth: dict[str, float]) -> Setting:
    """Return the setting that comes closest to the truth on some fields."""
    return min(SETTINGS, key=lambda setting: np.mean(errors(fields, spacing, truth, setting)))

"""What a field's data shows directly: plausible boundaries, its start, and its smoothness."""

import math
from functools import lru_cache
from itertools import islice, product
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy.polynomial.legendre import legvander
from torch import Tensor

from lfno.core.space.box import Box
from lfno.core.space.families import functions
from lfno.core.space.line import End
from lfno.data import DataSpec
from lfno.dynamics import lift
from lfno.dynamics.calculus import slope_matrix
from lfno.dynamics.field_picard import FieldPicard
from lfno.identify.fields.noise import SURE
from lfno.identify.fields.shots import Shots

Options = dict[str, Any]

_STILL = 0.04  # An end that moves this little, beside the points near it, may be held.
_NEAR = 6  # Those points span one part in so many of the side.
_SEAM = 3.0  # Ends may be joined if the join is at most this much rougher than the rest.
_REPEATED = 0.1  # A last point this close to the first, in steps between neighbours, may repeat it.
_THIRD_DIFFERENCE = math.comb(6, 3)  # What it multiplies the power of white noise by.
_MOST_BOUNDARIES = 12  # Each costs a simulation.
_HELD_WELL = 1e-3  # The first modes may miss this share of the data. Refinement adds the rest.
_FEWEST_MODES, _CHEAP_MODES = 8, 24  # Below the second, a mode more costs no time.
_MOSTLY = 0.75  # Data that needs more than this share of its grid's modes is not resolved by it.
_DIFFERENCED = 4  # Frames that give a first guess of a rate. More would magnify the noise.
_COPIED = 1e-5  # Above the rounding of float32.
_COLLINEAR = 1e-6  # Channels that differ by less, such as copies in float32, are one channel.


def boundaries(shots: Shots, noise: float) -> list[Options]:
    """Return the options `boundary`, `closed` and `driven` that fit the data, likeliest first."""
    by_axis = [_ends(shots, axis, noise) for axis in range(shots.target.ndim - 3)]
    found = []
    for sides in product(*by_axis):
        if len(closed := {side["closed"] for side in sides if "closed" in side}) < 2:
            faces = [end for side in sides for end in side["boundary"]]
            driven = [each for side in sides for each in side.get("driven", [])]
            found.append({"boundary": faces, "closed": True in closed, "driven": driven})
    return list(islice(found, _MOST_BOUNDARIES))


def _ends(shots: Shots, axis: int, noise: float) -> list[Options]:
    series = shots.target[:, :, 1:].movedim(3 + axis, -1)
    joined: list[Options] = []
    doubtful: list[Options] = []
    apart, close = _power(series[..., 0] - series[..., -1]), _REPEATED**2 * _power(series.diff())
    readings = [True, False] if apart <= close else [False]
    if close < apart <= close + 2 * _noise_power(noise, series[..., 0].numel()):
        readings.append(True)
    for closed in readings:
        ring = series[..., :-1] if closed else series
        seam = torch.cat([ring[..., -3:], ring[..., :3]], dim=-1)
        at_seam, usual = _power(seam.diff(n=3)), _power(series.diff(n=3))
        if at_seam <= _SEAM**2 * usual:
            # Noise makes the rest look rough too, but its share of that is known.
            of_noise = _THIRD_DIFFERENCE * noise**2
            allowed = _THIRD_DIFFERENCE * _noise_power(noise, series[..., 0].numel())
            is_likely = at_seam <= _SEAM**2 * max(usual - of_noise, 0) + allowed
            reading = {"boundary": ["periodic"] * 2, "closed": closed}
            (joined if is_likely else doubtful).append(reading)
    walls = [
        _walls(shots, series.flip(-1) if end else series, 2 * axis + end, noise) for end in (0, 1)
    ]
    walled = [
        {"boundary": [left, right], "driven": from_left + from_right}
        for (left, from_left), (right, from_right) in product(*walls)
    ]
    return [*joined, *walled, *doubtful]


def _walls(shots: Shots, series: Tensor, face: int, noise: float) -> list[tuple[End, list[Any]]]:
    """Return the conditions that the first point of a series allows, and what drives each."""
    moving = series - series.mean(2, keepdim=True)
    near = moving[..., 1 : 1 + max(2, series.shape[-1] // _NEAR)]
    liveliest = float(near.square().flatten(0, -2).mean(0).max())
    allowed = _STILL**2 * liveliest + _noise_power(noise, moving[..., 0].numel())
    inputs = shots.signal[:, :, 1:].flatten(3)
    uniform = [k for k in range(inputs.shape[1]) if (inputs[:, k] == inputs[:, k, :, :1]).all()]
    if _power(moving[..., 0]) <= allowed:
        return [("dirichlet", []), ("neumann", [])]
    on_face = moving[..., 0].reshape(*moving.shape[:3], -1)
    drives = inputs[:, uniform, :, :1].expand(-1, -1, -1, on_face.shape[-1])
    drives = drives - drives.mean(2, keepdim=True)
    gains = _regress(on_face, drives)[:, :-1]
    if _power(on_face - torch.einsum("oi,bitp->botp", gains, drives)) > allowed:
        return [("neumann", [])]
    driven = [
        (species, face, given, float(gains[species, k]))
        for species, (k, given) in product(range(len(gains)), enumerate(uniform))
        if _power(gains[species, k] * drives[:, k]) > allowed - noise**2
    ]
    return [("dirichlet", driven), ("neumann", [])]


def modes_needed(shots: Shots, options: Options, noise: float) -> Options:
    """Return the options `kind` and `size`: the fewest eigenfunctions that hold the data well."""
    box = Box.of(options["boundary"], shots.target.ndim - 3, options["closed"])
    fields = box.open(shots.target[:, :, 1:])
    fields = fields - box.blend(fields)
    power = _power(shots.target)
    sizes: dict[str, list[int]] = {"trigonometric": [], "polynomial": []}
    missed_by_half = dict.fromkeys(sizes, 0.0)
    for axis, (left, right) in enumerate(box.ends):
        rows = fields.movedim(3 + axis, -1).flatten(0, -2)
        points = rows.shape[1]
        for kind, counts in sizes.items():
            waves = left == "periodic" or (kind == "trigonometric" and left == right != "robin")
            missed = _missed(rows, _orthonormal(points, left if waves else None), noise)
            counts.append(_count_needed(missed, _HELD_WELL**2 * power))
            missed_by_half[kind] += missed[points // 2]
    kind = min(sizes, key=lambda kind: (missed_by_half[kind], math.prod(sizes[kind])))
    # Noise hides the short waves that a nonlinearity makes, and that carry its energy away.
    is_hidden = noise**2 > _HELD_WELL**2 * power
    return {"kind": kind, "size": [3 * n // 2 if is_hidden else n for n in sizes[kind]]}


@lru_cache(maxsize=8)
def _orthonormal(points: int, end: End | None) -> Float[Tensor, "point function"]:
    """Return the waves between two such ends, or else polynomials, made orthonormal on a grid."""
    x = np.linspace(0, 1, points, endpoint=end != "periodic")
    family = functions("eigen", points, x, end).T if end else legvander(2 * x - 1, points - 1)
    return torch.linalg.qr(torch.from_numpy(family)).Q


def _missed(rows: Tensor, family: Tensor, noise: float) -> np.ndarray:
    """Return the power beyond noise that is left by the first 0, 1, 2 and more functions."""
    points = rows.shape[1]
    power = (rows @ family).square().mean(0).numpy()
    of_noise = [count * _noise_power(noise, count * len(rows)) for count in range(points, 0, -1)]
    return (power[::-1].cumsum()[::-1] - of_noise).clip(0) / points


def _count_needed(missed: np.ndarray, enough: float) -> int:
    points, held = len(missed), np.flatnonzero(missed <= enough)
    if (
        not len(held) or held[0] > _MOSTLY * points
    ):  # The grid hides detail that the equation makes.
        return max(points, min(3 * points // 2, _CHEAP_MODES))
    return max(int(held[0]), _FEWEST_MODES)


@torch.no_grad()
def read_start(operator: FieldPicard, shots: Shots, noise: float, copied: Tensor | None) -> None:
    """Set the observed species' start, their values on the boundary, and any rates' readout."""
    observed, box = min(operator.species, len(operator.readout)), operator.box
    first = shots.target[:, :observed, 0]
    if shots.initial is None:
        shares = shots.weights.flatten(1).amax(1).square()
        operator.profile[:observed] = torch.stack(
            [_profile(x, shares, noise) for x in first.unbind(1)]
        )
    else:
        operator.start[:observed] = (
            _regress(first, shots.initial) if copied is None else copied[:observed]
        )
        if copied is not None and operator.order == 2:
            rates = _rates_from(copied[:observed], shots.step / operator.duration)
            operator.start[operator.species : operator.species + observed] = rates
    fields = box.open(shots.target[:, :observed])
    if operator.form.driven:
        signal = box.open(shots.signal)
        shapes = lift.driven_shapes(box, operator.form.driven, operator.species, signal)
        moving = lift.follow(shapes.flatten(2), signal.flatten(3))
        fields = fields - moving[:, :observed].view_as(fields)
    blends = box.blend(fields)
    for index in range(observed):
        own, later = blends[:, [index], 0], blends[:, [index], 1:].mean(2)
        operator.held[index] = torch.tensor([1, 0]) + _regress(later - own, own)[0]
    if len(operator.readout) == 2 * operator.species:
        for index, row in enumerate(velocities(shots, operator.duration)[0], start=observed):
            operator.readout[index, [index, -1]] = row


def _rates_from(copied: Float[Tensor, "output channel+1"], step: float) -> Tensor:
    """Return the map to the first frame's rates of change, from any frames before it."""
    rates, frames = torch.zeros_like(copied), int(copied[0].nonzero()[0]) + 1
    if (used := min(frames, _DIFFERENCED)) > 1:
        weights = torch.from_numpy(slope_matrix(tuple(step * np.arange(used)))[:, -1])
        for k, last in enumerate(range(frames - 1, len(copied) * frames, frames)):
            rates[k, last + 1 - used : last + 1] = copied[k, last] * weights
    return rates


def velocities(shots: Shots, duration: float) -> tuple[Float[Tensor, "pair 2"], float]:
    """Fit the second half of the outputs as the first half's rates of change, in that time unit.

    Return each gain and constant, and the share of those outputs' power that this misses.
    """
    positions, rates = shots.target.chunk(2, dim=1)
    times = np.arange(shots.steps) * shots.step / duration
    slopes = (positions.movedim(2, -1) @ torch.from_numpy(slope_matrix(tuple(times)))).movedim(
        -1, 2
    )
    pairs = list(zip(rates.split(1, 1), slopes.split(1, 1), strict=True))
    rows = torch.cat([_regress(rate, slope) for rate, slope in pairs])
    missed = [
        rate - row[0] * slope - row[1] for (rate, slope), row in zip(pairs, rows, strict=True)
    ]
    return rows, _power(torch.cat(missed)) / max(_power(rates), np.finfo(float).tiny)


def copied_start(spec: DataSpec, shots: Shots) -> Float[Tensor, "output channel+1"] | None:
    """If `initial` ends with the first frame, return the map between their two unit scales."""
    outputs = shots.target.shape[1]
    if shots.initial is None or spec.channels("initial") < outputs:
        return None
    given, response = spec.statistics["initial"], spec.statistics["response"]
    matrix = shots.initial.new_zeros(outputs, shots.initial.shape[1] + 1)
    for k, deviation in enumerate(response.deviation):
        matrix[k, (k + 1) * (spec.history or 1) - 1] = given.deviation[k] / deviation
        matrix[k, -1] = (given.centre[k] - response.centre[k]) / deviation
    copy = (shots.initial.movedim(1, -1) @ matrix[:, :-1].T + matrix[:, -1]).movedim(-1, 1)
    apart = (copy - shots.target[:, :, 0]).masked_fill(shots.missing[:, :, 0], 0)
    return matrix if _power(apart) <= _COPIED**2 else None


def _profile(first: Float[Tensor, "shot ..."], shares: Tensor, noise: float) -> Tensor:
    """Return the mean start as the loss weighs it, or one level if the rest of that is noise."""
    shares = shares / shares.sum()
    mean = torch.tensordot(shares, first, 1)
    of_noise = _noise_power(noise, mean.numel()) * float(shares.square().sum())
    is_level = _power(mean - mean.mean()) <= of_noise
    return mean.mean().expand_as(mean) if is_level else mean


def _regress(targets: Tensor, inputs: Tensor) -> Float[Tensor, "target input+1"]:
    """Return the least matrix that fits (sample, channel, ...) point by point."""
    targets, inputs = (x.movedim(1, -1).flatten(0, -2) for x in (targets, inputs))
    inputs = torch.nn.functional.pad(inputs, (0, 1), value=1.0)
    return torch.linalg.lstsq(inputs, targets, rcond=_COLLINEAR, driver="gelsd").solution.T


def _noise_power(noise: float, count: int) -> float:
    """Return the most that the mean square of so many values of noise is likely to be."""
    return noise**2 * (1 + SURE * math.sqrt(2 / count) + _STILL)


def _power(values: Tensor) -> float:
    return float(values.square().mean())

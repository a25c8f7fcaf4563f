"""How coarsely in time the data can be sampled for training without losing anything."""

from torch import Tensor

from lfno.data import Trajectories

_FEWEST_STEPS = 128


def coarsest_stride(data: Trajectories, tolerance: float = 1e-3) -> int:
    """Return the largest power of two whose every stride-th sample still resolves the signals.

    The measure is the relative error of integrating a parabola through each three samples. Noise
    on the response is no reason to sample it finely, so the floor that it sets is allowed for.
    """
    data, length, stride = data[:64].bridged(), data.response.shape[2], 1
    limits = {"forcing": tolerance, "response": max(tolerance, 1.5 * _roughness(data.response))}
    while length // (2 * stride) >= _FEWEST_STEPS:
        coarse = data.in_time(slice(None, None, 2 * stride)).tensors(("forcing", "response"))
        if any(_roughness(values) > limits[role] for role, values in coarse.items()):
            break
        stride *= 2
    return stride


def _roughness(signal: Tensor) -> float:
    """Return the worst channel's RMS third difference over 24, relative to its deviation."""
    if signal.shape[2] < 4:
        return 0.0
    axes = [0, *range(2, signal.ndim)]
    ratio = signal.diff(n=3, dim=2).square().mean(axes).sqrt() / (24 * signal.std(axes))
    return float(ratio.nan_to_num(0, 0).max())

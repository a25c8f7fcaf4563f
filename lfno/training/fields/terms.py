"""The families of monomials that a search adds, and the pruning of those that do nothing."""

from itertools import combinations_with_replacement, product

import torch

from lfno.operators.field_picard import FieldPicard, simple_terms
from lfno.training.fields.least_squares import FieldSimulation

Terms = list[list[int]]


def families(operator: FieldPicard, degree: int) -> dict[str, Terms]:
    """Return further terms by family, the likeliest first."""
    count, inputs, axes = operator.species, operator.in_channels, len(operator.lines)
    species, given = range(count), range(count, count + inputs)
    slopes = range(given.stop, given.stop + axes * count)
    positions = range(slopes.stop, slopes.stop + axes)
    affine = [(), *((index,) for index in species)]
    states = [tuple(term[1:]) for term in simple_terms(count, 0, degree) if term[0] == 0]
    places = (combinations_with_replacement(positions, k) for k in range(1, 1 + 6 // axes))
    monomials = {
        "slopes": [(*u, slope) for u, slope in product(affine, slopes)] + [(k, k) for k in slopes],
        "inputs": [(*u, f) for u, f in product(states, given)]
        + list(combinations_with_replacement(given, 2)),
        "positions": [(*u, *x) for group in places for x in group for u in affine],
    }
    return {
        name: [[target, *monomial] for target in species for monomial in family]
        for name, family in monomials.items()
        if family
    }


def needed_terms(simulation: FieldSimulation, share: float) -> Terms:
    """Drop the least useful term, again and again, while the error stays within a share more.

    The normal equations say what each costs once the other weights have made up for it.
    """
    operator = simulation.operator
    curvature, _ = simulation.linearise()
    masks = operator.learned()
    names = [name for name, mask in masks.items() for _ in range(mask.numel())]
    values = torch.cat([x.detach().flatten() for x in operator.parameters()])
    learned = torch.cat([mask.flatten() for mask in masks.values()]).nonzero()[:, 0]
    scale = curvature.diagonal()[learned].sqrt().clamp(min=1e-150)
    scaled = curvature[learned][:, learned] / scale / scale[:, None]
    covariance = torch.linalg.inv(scaled + 1e-14 * torch.eye(len(scaled)))
    values, first = values[learned] * scale, names.index("reaction.coefficients")
    left = {k: at - first for k, at in enumerate(learned.tolist()) if names[at] == names[first]}
    allowance = share * simulation.systematic_error() ** 2 / simulation.loss
    while len(left) > 1:
        cost, k = min((float(values[k] ** 2 / covariance[k, k].abs()), k) for k in left)
        if (allowance := allowance - cost) < 0:
            break
        gain = covariance[:, k] / covariance[k, k]
        values, covariance = values - gain * values[k], covariance - gain[:, None] * covariance[k]
        del left[k]
    return [list(operator.reaction.terms[index]) for index in left.values()]

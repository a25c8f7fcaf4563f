"""A first model with species that the data does not show."""

from collections.abc import Mapping

from lfno.dynamics import naming
from lfno.dynamics.factors import Derivative, Product, Variable
from lfno.dynamics.term import Entry
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.geometry import Options
from lfno.identify.fields.model import Model

_DEGREE = 3  # Of the monomials to begin with, as mass action and the classic oscillators need.
_FOLLOWING = 2.0  # A hidden species first follows the others at this rate, over a shot's duration.
_STEPS = 40  # From so far away, a descent takes this many.


def with_hidden_species(fitter: Fitter, options: Options, hints: Mapping[Entry, float]) -> Model:
    """Fit diffusion and every monomial. `hints` is an equation of the observed species alone."""
    options = options | {"power": 1.0, "free_spectrum": None, "units": 0}
    operator = fitter.build(options).operator
    vocabulary, scales = operator.vocabulary, operator.reaction.scales
    variables = [Variable.of(vocabulary, index) for index in range(len(vocabulary.origins))]
    numbered = naming.monomials(operator.species, operator.in_channels, _DEGREE)
    equation = {
        Entry(species, Product.of(*(variables[index] for index in factors))): 0.0
        for species, *factors in numbered
    }
    diffusion = hints.get(Entry(0, Derivative.across(vocabulary, 0, 2)), 0.0)
    for species in range(operator.species):
        equation[Entry(species, Derivative.across(vocabulary, species, 2))] = diffusion
    for species in range(fitter.outputs, operator.species):
        rate = _FOLLOWING * scales.rate(species)
        for other in range(species):
            gain = rate / scales.deviations[other]
            equation[Entry(species, variables[other])] = gain
            equation[Entry(species, Product(()))] += gain * (
                variables[other].origin - scales.centres[other]
            )
        equation[Entry(species, variables[species])] = -rate
    return fitter.fit_from_afar(fitter.build(options, equation), _STEPS)

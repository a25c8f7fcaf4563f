"""The numbers in a model that have a name, each with its standard deviation."""

from typing import TYPE_CHECKING

from lfno.errors import InputError
from lfno.estimates import Estimate, HasConstants
from lfno.inference import equation
from lfno.inference.rigs import modes

if TYPE_CHECKING:
    from lfno.inference.surrogate import Surrogate


def estimates_of(surrogate: "Surrogate") -> dict[str, Estimate]:
    """Return a grey box's constants, a rig's modes and delays, or a field equation's terms."""
    operator, kind = surrogate.operator, surrogate.traits.inspected_as
    found = operator.constants() if isinstance(operator, HasConstants) else {}
    if kind == "modes":
        return found | modes.delay_estimates(surrogate) | _modes(surrogate)
    if kind == "equation":
        sides = equation.coefficients(surrogate)
        for species, side in sides.items():
            prefix = f"{species}: " if len(sides) > 1 else ""
            found |= {prefix + term: x for term, x in side.items()}
    return found


def _modes(surrogate: "Surrogate") -> dict[str, Estimate]:
    try:
        found = modes.modes_of(surrogate)
    except InputError:  # With no equilibrium, there are no modes.
        return {}
    named = {}
    for number, mode in enumerate(found, start=1):
        if not mode.is_integrator:
            named[f"frequency {number}"] = mode.frequency
        if mode.oscillates:
            named[f"damping {number}"] = mode.damping
    return named

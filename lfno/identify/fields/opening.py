"""The first model of a search, and the linear one that the last is compared with."""

import logging
from collections.abc import Callable, Iterable

from lfno.dynamics.factors import Derivative, Product, Variable
from lfno.dynamics.term import Entry, Term
from lfno.identify.evidence import LEAST_GAIN, is_better
from lfno.identify.fields import geometry
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.geometry import Options
from lfno.identify.fields.hidden import with_hidden_species
from lfno.identify.fields.model import Model
from lfno.identify.fields.observed import PIECE
from lfno.identify.fields.resolution import with_contracting_window
from lfno.identify.fields.weak_form import WeakForm
from lfno.identify.search import best_of

log = logging.getLogger(__name__)

Allowed = Callable[[Term], bool] | None
"""Which terms a regression may choose, if not all."""

_EXPLAINED = 0.1  # A weak form that misses less of the rates has found every state in the data.
_IS_VELOCITY = 0.01  # The share of an output's power that another's rate of change may miss.
_NEAR = 0.2  # From a smaller error a descent needs no growing horizon.
_SETTLED = 0.01  # A wrong kind of equation seldom comes this near.
_BLOWN_UP = 3.0  # Over a few steps, no stable equation misses by so many deviations.
_WINDOWS_A_SHOT = 12  # To begin with, where no input has to be read at every step.
_LONGEST_WINDOW = 4  # In steps. Frames are seldom much closer than the dynamics need.
_RESIDUAL_A_TOLERANCE = 1 / 30  # Residuals add up over the windows.
_RESIDUAL_A_NOISE = 1e-4  # So that their sum stays far below the noise.
_LOOSEST, _TIGHTEST = 1e-4, 1e-9  # Beyond these, descents stall on roughness or on rounding.
_FEW_STEPS = 3  # Enough to rank a model whose start is near.
_CUBIC = 3  # Reactions of a higher degree are rare, and blow up readily.


def first_model(fitter: Fitter) -> Model:
    """Fit the weak form's equation, on the boundary that suits it best."""
    forms = _forms(fitter)
    base = _numerics(fitter) | fitter.boundaries[0]
    if forms[0]["species"] > fitter.outputs:
        modes = geometry.modes_needed(fitter.samples, base, fitter.data.noise)
        return with_hidden_species(fitter, base | modes | forms[0], {})
    regressed = [_weak_form(fitter, base | forms[0]).simplest()]
    is_explained = regressed[0].evidence.training <= _EXPLAINED
    if not is_explained or _has_a_profile(regressed[0].equation):
        regressed += [_weak_form(fitter, base | form).simplest() for form in forms[1:]]
    if len(regressed) == 1 or not is_better(regressed[1].evidence, regressed[0].evidence):
        forms = forms[:1]
    elif regressed[1].evidence.training <= _EXPLAINED and not is_explained:
        forms = forms[1:]
    elif len(regressed[1].equation) < len(regressed[0].equation):
        forms.reverse()
    hides_its_rates = forms[0] == {"order": 2, "species": fitter.outputs}
    if hides_its_rates and fitter.data.is_cut and not fitter.spec.history:
        log.warning(
            "search: the equation seems to be of second order in time, and one frame does not say "
            "how fast a sample starts. `--data.history 4` starts each from four frames."
        )
    shows_its_state = all(form["order"] == 1 for form in forms)
    if shows_its_state and fitter.data.is_long and (is_explained or fitter.data.is_scarce):
        fitter.lay_out(PIECE)
    models = []
    for form in forms:
        models.append(_fitted(fitter, form))
        if _has_no_rival(fitter, models[-1]):
            break
    return best_of(models)


def linear_model(fitter: Fitter, best: Model) -> Model:
    """Return the best linear equation on the same boundary."""
    is_linear = all(entry.term.degree <= 1 for entry in best.equation)
    if "terms" in fitter.given or (is_linear and not len(best.operator.reaction.hidden)):
        return best
    options = _numerics(fitter) | {"units": 0, "power": best.options["power"]}
    equations = [{entry: x for entry, x in best.equation.items() if _is_linear(entry.term)}]
    if best.operator.species <= fitter.outputs:
        equations.append(fitter.weak_form(best.operator).simplest(_is_linear).equation)
    equations.append({entry: 0.0 for equation in equations for entry in equation})
    starts = [fitter.changed(best, equation, **options) for equation in equations]
    return fitter.fit_briefly(min(starts, key=lambda x: fitter.simulate(x).loss), _FEW_STEPS)


def _forms(fitter: Fitter) -> list[Options]:
    """Return the orders in time and the counts of species to try, the likeliest first."""
    outputs, given = fitter.outputs, fitter.given
    forms = [{"order": 1, "species": outputs}, {"order": 2, "species": outputs}]
    if outputs % 2 == 0:
        paired = {"order": 2, "species": outputs // 2}
        is_paired = geometry.velocities(fitter.smooth, 1.0)[1] < _IS_VELOCITY
        forms = [paired, *forms] if is_paired else [*forms, paired]
    kept = [form for form in forms if all(given.get(name, x) == x for name, x in form.items())]
    return kept[:2] or [{name: given.get(name, x) for name, x in forms[0].items()}]


def _numerics(fitter: Fitter) -> Options:
    smooth, given = fitter.smooth, fitter.given
    steps = (
        1
        if smooth.signal.shape[1]
        else min(max(1, smooth.steps // _WINDOWS_A_SHOT), _LONGEST_WINDOW)
    )
    residual = max(_RESIDUAL_A_TOLERANCE * fitter.tolerance, _RESIDUAL_A_NOISE * fitter.data.noise)
    has_numbers = any(not isinstance(term, str) for term in given.get("terms", []))
    has_power_law = has_numbers or "diffusion" in given or given.get("free_spectrum")
    return {
        "max_step": steps * smooth.step,
        "residual": min(max(residual, _TIGHTEST), _LOOSEST),
        "power": 1.0 if has_power_law else 0.0,
    }


def _weak_form(fitter: Fitter, options: Options) -> WeakForm:
    return fitter.weak_form(fitter.build(options).operator)


def _fitted(fitter: Fitter, form: Options) -> Model:
    settings = []
    for boundary in fitter.boundaries:
        options = _numerics(fitter) | form | boundary
        settings.append(options | geometry.modes_needed(fitter.samples, options, fitter.data.noise))
    if fitter.data.is_noisy:  # Few modes smooth a noisy start, which must not decide the boundary.
        sizes = [max(counts) for counts in zip(*(x["size"] for x in settings), strict=True)]
        settings = [options | {"size": sizes} for options in settings]
    weak_form = _weak_form(fitter, settings[0])
    trials = _trials(fitter, settings[0])
    first = best_of(trials)
    models = [fitter.as_it_is(first)] if settings[1:] else [first]
    for options in settings[1:]:
        equation = first.equation
        if _has_a_profile(equation):  # The shapes depend on the boundary.
            equation = _weak_form(fitter, options).simplest(trials[first]).equation
        model = fitter.changed(first, equation, **options | {"max_step": first.options["max_step"]})
        models.append(fitter.as_it_is(model))
    model = _on_the_likeliest_boundary(models, report=fitter.data.is_noisy)
    near = _NEAR + 2 * fitter.data.noise
    if model.evidence.training < near:
        return fitter.fit(model)
    # An equation that holds inside the box and yet simulates badly may lack a flux at a face.
    if weak_form.simplest().evidence.training <= _EXPLAINED and (fluxes := fitter.fluxes(model)):
        equation = {entry: 0.0 for group in fluxes for entry in group} | model.equation
        model = fitter.fit(fitter.changed(model, equation, kind="polynomial"))
        if model.evidence.training < near:
            return model
    cold = fitter.changed(model, _reaction_and_diffusion(fitter, model))
    return best_of(fitter.fit_from_afar(each) for each in (model, cold))


def _trials(fitter: Fitter, options: Options) -> dict[Model, Allowed]:
    """Try the weak form's equation, and then those that it finds among fewer kinds of term.

    Where the library lacks a term, its best imitation in the weak form may not simulate at all.
    """
    trials: dict[Model, Allowed] = {}
    tried, kinds = [], (None, _has_no_profile, _is_reaction_or_diffusion)
    for allowed in kinds:
        equation = _weak_form(fitter, options).simplest(allowed).equation
        is_the_last_hope = allowed is kinds[-1] and not trials
        if equation.keys() in tried and not is_the_last_hope:
            continue
        tried.append(equation.keys())
        model, error = with_contracting_window(fitter, fitter.build(options, equation))
        if error > _BLOWN_UP and not is_the_last_hope:
            continue
        # An equation seems worse than it is until a noisy start has been estimated, and so has any
        # profile near a wall, where the bumps vanish.
        has_walls = not all(model.operator.vocabulary.periodic)
        needs_a_fit = model.train.amplitudes is not None or (has_walls and _has_a_profile(equation))
        model = fitter.fit(model, _FEW_STEPS) if needs_a_fit else fitter.as_it_is(model)
        log.debug("%6.1f %s: %s", fitter.effort.spent, model, model.evidence)
        trials[model] = allowed
        if _has_no_rival(fitter, model) and not _has_a_profile(equation):
            break
    return trials


def _has_no_rival(fitter: Fitter, model: Model) -> bool:
    """Whether a start is so good that moves will do the rest. Loud noise could hide a rival."""
    return model.evidence.training < _SETTLED + min(fitter.data.noise, _SETTLED)


def _reaction_and_diffusion(fitter: Fitter, model: Model) -> dict[Entry, float]:
    """Return every such term at zero, from where no simulation can blow up."""
    groups = fitter.library(model.operator)
    own = [
        x for (x, *_) in groups if not isinstance(x.term, Derivative) or x.term.species == x.species
    ]
    return {entry: 0.0 for entry in own if _is_reaction_or_diffusion(entry.term)}


def _on_the_likeliest_boundary(models: list[Model], *, report: bool) -> Model:
    least = min(model.evidence.training for model in models)
    tied = [model for model in models if model.evidence.training <= (1 + LEAST_GAIN) * least]
    names = dict.fromkeys(" and ".join(dict.fromkeys(x.options["boundary"])) for x in tied)
    if report and len(names) > 1:
        log.info("search: the data hardly tells these ends apart: %s", "; ".join(names))
    return tied[0]


def _has_a_profile(equation: Iterable[Entry]) -> bool:
    return any(entry.term.shape for entry in equation)


def _has_no_profile(term: Term) -> bool:
    return not term.shape


def _is_linear(term: Term) -> bool:
    return term.degree <= 1 and not term.shape


def _is_reaction_or_diffusion(term: Term) -> bool:
    if isinstance(term, Derivative):
        return term.order == 2
    factors = term.factors if isinstance(term, Product) else [term]
    return len(factors) <= _CUBIC and all(isinstance(factor, Variable) for factor in factors)

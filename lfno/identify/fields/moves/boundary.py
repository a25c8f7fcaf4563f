"""Other boundary conditions."""

from collections.abc import Iterator

from lfno.identify.fields import geometry
from lfno.identify.fields.fitter import Fitter
from lfno.identify.fields.model import Model
from lfno.identify.fields.move import FieldMove

_HOPELESS = (
    3.0  # Coefficients that suit a wrong boundary do not make the right one this much worse.
)


class OtherBoundary(FieldMove):
    """Try the likeliest of the other boundaries that the data allows."""

    rank, changes = 20, ("boundary",)

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        trials = []
        for options in fitter.boundaries:
            if any(model.options[name] != value for name, value in options.items()):
                modes = geometry.modes_needed(fitter.samples, options, fitter.data.noise)
                modes["size"] = list(map(max, modes["size"], model.options["size"]))
                trials.append(fitter.changed(model, **options, **modes))
        losses = {trial: fitter.simulate(trial).loss for trial in trials}
        if trials and min(losses.values()) < _HOPELESS * model.evidence.training:
            yield fitter.fit(min(trials, key=losses.__getitem__))


class LeakyEnds(FieldMove):
    """Let insulated ends exchange with their surroundings."""

    rank, changes = 28, ("boundary",)

    def propose(self, fitter: Fitter, model: Model) -> Iterator[Model]:
        if "neumann" in (faces := model.options["boundary"]):
            faces = ["robin" if end == "neumann" else end for end in faces]
            yield fitter.fit(fitter.changed(model, boundary=faces, kind="polynomial"))

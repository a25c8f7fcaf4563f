"""What `lfno inspect` shows of each kind of operator. The trait `inspected_as` names the view."""

from lfno.inspection import equation, modes, poles

VIEWS = {"equation": equation.show, "modes": modes.show, "poles": poles.show}
"""Each prints what a surrogate has learned, as far as its verdict allows, and returns figures."""

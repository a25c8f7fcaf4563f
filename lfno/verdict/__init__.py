"""How far a model can be trusted, judged from its predictions of held-out data."""

from lfno.verdict.circumstances import Circumstances, Stop
from lfno.verdict.finding import Finding, Grade
from lfno.verdict.judge import Verdict, judge

__all__ = ["Circumstances", "Finding", "Grade", "Stop", "Verdict", "judge"]

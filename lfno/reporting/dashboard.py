"""Comparisons in W&B: a saved view of a project's runs, and `lfno compare` as a run of its own."""

import re
from pathlib import Path
from typing import Any

import wandb

from lfno.reporting.comparison import Contest
from lfno.training import tracking


def workspace(entity: str, project: str, name: str) -> Any:
    """Return a view with curves against each axis, errors by operator, and the pictures."""
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    def curves(metrics: tuple[str, ...], axes: tuple[str, ...]) -> list[Any]:
        return [
            panels.LinePlot(title=f"{y} against {x}", x=x, y=[y], log_y=True)
            for y in metrics
            for x in axes
        ]

    errors = [panels.BarPlot(title=x, metrics=[x]) for x in tracking.RESULTS]
    sections = {
        "Learning curves": curves(tracking.MAIN_CURVES, tracking.AXES),
        "Results": errors,
        "More curves": curves(tracking.MORE_CURVES, ("samples",)),
        "Pictures": [panels.MediaBrowser(media_keys=[key]) for key in tracking.PICTURES],
    }
    return views.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[views.Section(name=k, panels=x, is_open=True) for k, x in sections.items()],
        runset_settings=views.RunsetSettings(
            groupby=[views.Config("task"), views.Config("operator")],
            pinned_columns=["summary:verdict"],
        ),
    )


def log_comparison(
    contests: list[Contest], folder: Path, table: list[list[Any]], *, pictures: bool = False
) -> None:
    """Log a report's table, each task's validation curves and, on request, its pictures."""
    header, *rows = ([_without_paths(cell) for cell in row] for row in table)
    with tracking.start(folder, ["compare"], job_type="compare") as run:
        logged: dict[str, Any] = {
            "comparison": wandb.Table(columns=header, data=rows, allow_mixed_types=True)
        }
        if pictures:
            logged |= {path.stem: wandb.Image(str(path)) for path in sorted(folder.glob("*.png"))}
        for number, contest in enumerate(contests, start=1):
            curves = [entry.results[0].run.read_curve() for entry in contest.entries]
            error = f"val/{contest.entries[0].results[0].run.read_score()}"
            error = error if all(error in curve for curve in curves) else "val/rel_l2"
            for axis in tracking.AXES:
                logged[f"curves {number}/{axis}"] = wandb.plot.line_series(
                    [curve[axis].tolist() for curve in curves],
                    [curve[error].tolist() for curve in curves],
                    [entry.name for entry in contest.entries],
                    f"{_without_paths(contest.name)}: {error}",
                    axis,
                )
        run.log(logged)


def _without_paths(cell: Any) -> Any:
    """A name may list options such as `path=/data/rig.csv`, which becomes `path=rig.csv`."""
    return re.sub(r"(?<=path=)[^=]*[/\\]", "", cell) if isinstance(cell, str) else cell

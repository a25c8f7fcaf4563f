"""`lfno dashboard`."""

import os
from argparse import ArgumentParser

from lfno.errors import LfnoError


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Save a W&B view that compares a project's runs, and print its address."""
    parser = ArgumentParser("lfno dashboard", description=run.__doc__)
    parser.add_argument(
        "--entity", default=os.environ.get("WANDB_ENTITY"), help="by default your own"
    )
    parser.add_argument("--project", default=os.environ.get("WANDB_PROJECT", "lfno"))
    parser.add_argument("--name", default="Operators compared", help="the view's name")
    given = parser.parse_args(arguments)

    import wandb

    from lfno.reporting.dashboard import workspace

    try:
        if not wandb.login(prompt=False, verify=False):
            raise LfnoError("A dashboard lives on a W&B server. Run `wandb login` first.")
        entity = given.entity or wandb.Api().default_entity or ""
        print(workspace(entity, given.project, given.name).save().url)
    except wandb.Error as error:
        raise LfnoError(f"W&B refused the dashboard: {error}") from error

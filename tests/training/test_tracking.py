import pytest
import wandb

from lfno.training.tracking import wandb_logger


@pytest.mark.parametrize(
    ("logged_in", "reachable", "modes"),
    [(True, True, [None]), (False, True, ["offline"]), (True, False, [None, "offline"])],
)
def test_a_run_goes_online_only_for_a_user_who_is_logged_in(
    monkeypatch, tmp_path, logged_in, reachable, modes
):
    started, start = [], wandb.init

    def init(mode=None, **options):
        started.append(mode)
        if mode is None and not reachable:
            raise wandb.errors.CommError("no route")
        return start(mode="disabled", **options)

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setattr(wandb, "login", lambda prompt, verify: logged_in and not prompt)
    wandb_logger(tmp_path, {"task": "heat"}, {}).experiment.finish()
    wandb.teardown()  # W&B remembers the environment that it first saw.
    assert started == modes

from types import SimpleNamespace

import pytest

from lfno.training.overfitting import StopOverfitting

MODULE = SimpleNamespace(surrogate=SimpleNamespace(spec=SimpleNamespace(score="nrmse")))


@pytest.mark.parametrize(
    ("errors", "loss", "last_epoch"),
    [
        ([0.3, 0.2] + [0.25] * 8, 0.01, 6),
        ([0.3, 0.2] + [0.25] * 8, 0.15, None),
        ([0.3 - 0.01 * epoch for epoch in range(10)], 0.01, None),
    ],
)
def test_only_a_stall_far_above_the_loss_ends_a_fit_even_across_resumes(errors, loss, last_epoch):
    state, stops = StopOverfitting().state_dict(), []
    for epoch, error in enumerate(errors):
        metrics, callback = {"val/nrmse": error, "train/loss": loss}, StopOverfitting()
        trainer = SimpleNamespace(current_epoch=epoch, callback_metrics=metrics, should_stop=False)
        callback.load_state_dict(state)
        callback.on_train_epoch_end(trainer, MODULE)
        state = callback.state_dict()
        stops += [epoch] * trainer.should_stop
    assert min(stops, default=None) == last_epoch

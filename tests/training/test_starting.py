import numpy as np
import scipy.signal

import lfno


def test_on_a_record_lfno_starts_from_the_poles_of_the_system(tmp_path):
    pole, step = -0.3 + 9j, 0.02
    forcing = np.random.default_rng(0).normal(size=6000)
    system = [abs(pole) ** 2], np.poly([pole, pole.conjugate()]).real
    response = scipy.signal.lsim(system, forcing, step * np.arange(6000), interp=False)[1]
    one_idle_step = {"trainer.limit_train_batches": 1, "trainer.max_epochs": 1, "model.lr": 1e-9}
    options = one_idle_step | {"data.batches_per_epoch": 1000}
    surrogate = lfno.fit(
        forcing, response, spacing=step, operator="lfno", run_dir=tmp_path / "run", options=options
    )
    poles = surrogate.operator.in_time.bank.poles_and_residues()[0].detach().numpy()
    assert np.abs(poles - pole).min(-1).max() < 0.05  # Every channel has it.

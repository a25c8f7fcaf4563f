"""The poles that the linear stage finds, for a neural operator to start from."""

import numpy as np
import torch

import lfno
from lfno.identify.effort import Effort
from lfno.identify.rigs.linear_start import linear_start
from lfno.identify.rigs.method import RigMethod
from lfno.inference.blueprint import Blueprint
from lfno.inference.surrogate import Surrogate


class LinearStage(RigMethod):
    """The first stage of a rig's search, alone."""

    def poles(self, effort: Effort) -> np.ndarray:
        """Return the best linear model's poles per unit of time. Of a complex pair, one."""
        with torch.random.fork_rng(devices=[]):
            bare = Surrogate(Blueprint(lfno.Picard), self.experiments.spec)
        train, validation = self._training(bare), self._validation(bare)
        fitter, stride = self._plan(train, validation, effort, self.tolerance, 0, {})
        model = linear_start(fitter, stride, effort.budget)[0].model
        poles = np.concatenate([block.poles() for block in model.blocks]).astype(complex)
        return poles[poles.imag >= 0] / self.experiments.spacing[0]

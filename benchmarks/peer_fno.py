"""`neuraloperator`'s FNO, trained for a given CPU time on one of our data modules."""

import time
from dataclasses import dataclass

import torch
from neuralop import LpLoss
from neuralop.models import FNO
from torch import Tensor

from lfno.data import Trajectories
from lfno.training.schedules import Cosine


@dataclass(frozen=True)
class Settings:
    """What the tuning varies."""

    lr: float
    width: int
    modes: int
    batch: int
    rollout: int = 1
    padding: float | None = None
    weight_decay: float = 1e-4


class Peer:
    """On trajectories it steps, adding its output to the last frame. On a steady map it maps."""

    def __init__(self, train: Trajectories, settings: Settings, seed: int) -> None:
        torch.manual_seed(seed)
        self.settings, self.train = settings, train.map(Tensor.float)
        response = self.train.response[:, 0]
        self.size, self.axes = response.std(), response.ndim - 2
        if train.initial is None:
            self.frames, self.mean = 1, response.mean()
        else:
            start = self._start(self.train)
            self.frames, self.change = start.shape[1], response.diff(dim=1).std()
            self.timeline = torch.cat([start, response[:, 1:]], dim=1)
        self.network = FNO(
            n_modes=(settings.modes,) * self.axes,
            in_channels=self.frames,
            out_channels=1,
            hidden_channels=settings.width,
            domain_padding=settings.padding,
        )

    def fit(self, seconds: float) -> int:
        """Train with AdamW and our own schedule. Return the number of steps."""
        settings, norm = self.settings, LpLoss(d=self.axes + 1, p=2, reduction="mean")
        weights = list(self.network.parameters())
        optimizer = torch.optim.AdamW(weights, settings.lr, weight_decay=settings.weight_decay)
        started, steps = time.process_time(), 0
        while (progress := (time.process_time() - started) / seconds) < 1:
            optimizer.param_groups[0]["lr"] = settings.lr * Cosine()(0, progress)
            optimizer.zero_grad()
            norm(*self._lesson()).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            steps += 1
        return steps

    @torch.no_grad()
    def respond(self, data: Trajectories, spacing: tuple[float, ...] | None = None) -> Tensor:
        """Predict the response of some data, whose grid spans the training domain."""
        data = data.map(Tensor.float)
        if data.initial is None:
            return self._mapped(data.tensors()["forcing"][:, 0])[:, None]
        start = self._start(data)
        later = self._rolled_out(start, data.response.shape[2] - 1)
        return torch.cat([start[:, -1:], later], dim=1)[:, None]

    def _lesson(self) -> tuple[Tensor, Tensor]:
        samples = torch.randint(len(self.train), (self.settings.batch,))
        if self.train.initial is None:
            batch = self.train[samples]
            return self._mapped(batch.tensors()["forcing"][:, 0]), batch.response[:, 0]
        length = self.frames + self.settings.rollout
        starts = torch.randint(self.timeline.shape[1] - length + 1, (len(samples), 1))
        windows = self.timeline[samples[:, None], starts + torch.arange(length)]
        start, truth = windows.split([self.frames, self.settings.rollout], dim=1)
        return self._rolled_out(start, self.settings.rollout), truth

    def _mapped(self, inputs: Tensor) -> Tensor:
        seen = self.train.tensors()["forcing"][:64]
        return self.mean + self.size * self.network((inputs - seen.mean()) / seen.std())

    def _rolled_out(self, frames: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            change = self.change * self.network(frames[:, -self.frames :] / self.size)
            frames = torch.cat([frames, frames[:, -1:] + change], dim=1)
        return frames[:, self.frames :]

    def _start(self, data: Trajectories) -> Tensor:
        """Return the initial state as (sample, frame, *space)."""
        return data.tensors()["initial"].view(len(data), -1, *data.response.shape[3:])

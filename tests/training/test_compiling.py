"""What a GPU needs of a training step to run it as one CUDA graph, shown by tracing on the CPU."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.registry import _COMPILER_FNS

import lfno
from lfno.training import AdamModule

SMALL = {"data.samples": 20, "data.batch_size": 4, "data.batches_per_epoch": 5}
CASES = {
    "fno": ("duffing_c05", "fno", "paper", {"operator.layers": 2}),
    "lno": ("duffing_c05", "lno", "paper", {}),
    "paper lfno": ("duffing_c05", "lfno", "paper", {"operator.transient_layers": 1}),
    "causal lfno": ("duffing_c05", "lfno", "tuned", {"operator.layers": 1}),
    "causal lfno on fields": ("heat", "lfno", "tuned", {"operator.layers": 1}),
}

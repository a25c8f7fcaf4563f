# One GPU, for the operators that Adam trains: the data stays on it, and the step runs as a CUDA graph.
trainer: {accelerator: gpu, devices: 1}
data:
  init_args: {resident: true}
model:
  init_args: {compile: reduce-overhead}

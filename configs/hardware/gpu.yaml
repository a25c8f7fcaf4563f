# One GPU, for the operators that Adam trains, with the training data kept on it.
trainer: {accelerator: gpu, devices: 1}
data:
  init_args: {resident: true}

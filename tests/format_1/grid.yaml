tasks: [duffing_c05]
operators: [fno]
seeds: [0, 1, 2]
options:
  data.samples: 12
  data.steps: 32
  data.step: 0.1
  data.batches_per_epoch: 3
  trainer.max_epochs: 2
  operator.width: 2
  operator.modes: 2
  operator.hidden: 2
  operator.layers: 1

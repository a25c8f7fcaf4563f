command:
  - lfno
  - fit
  - --task=duffing_c05
  - --operator=fno
  - --data.samples=12
  - --data.steps=32
  - --data.step=0.1
  - --data.batches_per_epoch=3
  - --trainer.max_epochs=2
  - --operator.width=2
  - --operator.modes=2
  - --operator.hidden=2
  - --operator.layers=1
  - ${args}
method: bayes
metric: {name: val/rel_l2, goal: minimize}
parameters:
  model.lr: {distribution: q_log_uniform_values, min: 0.002, max: 0.05, q: 0.001}
  operator.activation: {values: [gelu, relu]}

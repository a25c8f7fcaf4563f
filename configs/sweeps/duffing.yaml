# A Bayesian search for LFNO on the damped Duffing oscillator, which stops weak trials early.
program: lfno
command: ["${env}", "${program}", fit, --task=duffing_c05, --operator=lfno, "${args}"]
method: bayes
run_cap: 30
metric: {name: val/rel_l2, goal: minimize}
early_terminate: {type: hyperband, min_iter: 8, eta: 2}
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.002, max: 0.05}
  model.decoupled_weight_decay: {values: [true, false]}
  model.weight_decay: {values: [0.0, 0.0001]}
  operator.width: {distribution: q_uniform, min: 8, max: 32, q: 8}
  operator.layers: {min: 3, max: 8}
  operator.modes: {values: [[2], [8]]}
  trainer.gradient_clip_val: {values: [1.0, null]}

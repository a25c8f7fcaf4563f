# Table 6 of the LFNO paper: transient (T) and steady (S) layers in the paper's architecture.
# The budget is 600 steps of the tuned optimiser. `--recipe paper` runs the exact recipe instead.
tasks: [duffing_c0, duffing_c05, lorenz_rho5, lorenz_rho10, pendulum_c05]
operators: [lfno]
options: {operator.class_path: lfno.LFNO, trainer.max_epochs: 6}
variants:
  T1S4: {operator.transient_layers: 1, operator.steady_layers: 4}
  T2S4: {operator.transient_layers: 2, operator.steady_layers: 4}
  T2S2: {operator.transient_layers: 2, operator.steady_layers: 2}
  T4S1: {operator.transient_layers: 4, operator.steady_layers: 1}
  T4S2: {operator.transient_layers: 4, operator.steady_layers: 2}
  T4S4: {operator.transient_layers: 4, operator.steady_layers: 4}

# Table 6 of the LFNO paper: transient and steady layers, with the paper's recipe.
program: lfno
command: ["${env}", "${program}", fit, --operator=lfno, --recipe=paper, "${args}"]
method: grid
metric: {name: val/rel_l2, goal: minimize}
parameters:
  task: {values: [duffing_c0, duffing_c05, lorenz_rho5, lorenz_rho10, pendulum_c05]}
  operator.transient_layers: {values: [1, 2, 4]}
  operator.steady_layers: {values: [1, 2, 4]}

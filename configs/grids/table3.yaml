# Table 3 of the LFNO paper, with the tuned operators at one short budget of 1,000 steps.
# `--recipe paper` runs the exact paper recipe instead, and `--recipe tuned` the full default one.
tasks:
  [duffing_c0, duffing_c05, lorenz_rho5, lorenz_rho10, pendulum_c05,
   beam, heat, reaction_diffusion, brusselator, gray_scott,
   viscous_burgers, navier_stokes]  # The paper's later version adds these two.
operators: [fno, lno, lfno]
options: {trainer.max_epochs: 10}

# What the default recipes reach in a hurry: 30 seconds for LFNO, and 10 for `picard`.
- tasks:
    [duffing_c0, duffing_c05, lorenz_rho5, lorenz_rho10, pendulum_c05,
     beam, heat, reaction_diffusion, brusselator, gray_scott, viscous_burgers, navier_stokes]
  operators: [lfno]
  options: {trainer.max_time: "00:00:00:30"}
- tasks: [duffing_c0, duffing_c05, lorenz_rho5, lorenz_rho10, pendulum_c05]
  operators: [picard]
  options: {trainer.max_time: "00:00:00:10"}

# The Picard operator on the LFNO paper's five ODEs, and on the LNO paper's split.
- tasks: [duffing_c0, duffing_c05, lorenz_rho5, lorenz_rho10, pendulum_c05]
  operators: [picard]
  seeds: [0, 1, 2, 3, 4]
- tasks: [duffing_c0_lno]
  operators: [picard]

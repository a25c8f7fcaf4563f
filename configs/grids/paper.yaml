# The exact paper recipe on one ODE and one PDE. `lfno grid table3 --recipe paper` runs all ten.
tasks: [lorenz_rho5, brusselator]
operators: [lfno, fno, lno]
recipe: paper

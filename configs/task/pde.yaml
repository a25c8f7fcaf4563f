# Your own PDE: give --data.equation.function, the path of a function of u, u_x, u_xx, f and so on.
data:
  init_args:
    equation:
      class_path: datamodules.PDEFunction
    samples: 60
    steps: 50
    step: 0.02
    outputs: all
    score: nrmse

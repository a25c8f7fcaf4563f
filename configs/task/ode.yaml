# Your own ODE: give --data.equation.function, the path of a function of (t, y, f).
data:
  init_args:
    equation:
      class_path: datamodules.ODEFunction
    samples: 120
    score: nrmse

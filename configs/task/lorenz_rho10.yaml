# The forced Lorenz system at rho = 10.
data:
  init_args:
    equation:
      class_path: datamodules.Lorenz
      init_args: {rho: 10.0}
    forcing:
      class_path: datamodules.DecayingSine
when:
  paper: {trainer: {max_epochs: 4000}}

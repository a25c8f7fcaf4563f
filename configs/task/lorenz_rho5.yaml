# The forced Lorenz system at rho = 5.
data:
  init_args:
    equation:
      class_path: datamodules.Lorenz
    forcing:
      class_path: datamodules.DecayingSine
when:
  paper: {trainer: {max_epochs: 8100}}

# The damped pendulum.
data:
  init_args:
    equation:
      class_path: datamodules.Pendulum
    forcing:
      class_path: datamodules.DecayingSine
when:
  paper: {trainer: {max_epochs: 6800}}

# The undamped Duffing oscillator.
data:
  init_args:
    equation:
      class_path: datamodules.Duffing
      init_args: {damping: 0.0}
    forcing:
      class_path: datamodules.DecayingSine
when:
  paper: {trainer: {max_epochs: 6200}}

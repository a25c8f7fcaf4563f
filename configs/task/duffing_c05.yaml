# The damped Duffing oscillator.
data:
  init_args:
    equation:
      class_path: datamodules.Duffing
    forcing:
      class_path: datamodules.DecayingSine
when:
  paper: {trainer: {max_epochs: 5200}}

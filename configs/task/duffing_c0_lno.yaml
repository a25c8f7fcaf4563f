# The LNO paper's split: train on A sin 5t, test on A exp(-0.05t) sin 5t.
data:
  init_args:
    equation:
      class_path: datamodules.Duffing
      init_args: {damping: 0.0}
    forcing:
      class_path: datamodules.DecayingSine
      init_args: {decay: 0.0}
    test_forcing:
      class_path: datamodules.DecayingSine
when:
  paper: {trainer: {max_epochs: 6200}}

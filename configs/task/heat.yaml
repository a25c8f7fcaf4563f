# The heat equation.
data:
  init_args:
    equation:
      class_path: datamodules.Heat
    forcing:
      class_path: datamodules.SineSource
    steps: 50
    step: 0.01
when:
  paper: {trainer: {max_epochs: 4700}}

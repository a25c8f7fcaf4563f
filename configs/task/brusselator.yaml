# The Brusselator.
data:
  init_args:
    equation:
      class_path: datamodules.Brusselator
    forcing:
      class_path: datamodules.SineSource
    steps: 50
    step: 0.02
when:
  paper: {trainer: {max_epochs: 5000}}
  picard: {data: {init_args: {outputs: all}}}

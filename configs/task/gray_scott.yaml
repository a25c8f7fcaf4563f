# The Gray-Scott equations.
data:
  init_args:
    equation:
      class_path: datamodules.GrayScott
    forcing:
      class_path: datamodules.SineSource
      init_args: {quadratic: true}
    steps: 50
    step: 0.02
when:
  paper: {trainer: {max_epochs: 4800}}
  picard: {data: {init_args: {outputs: all}}}

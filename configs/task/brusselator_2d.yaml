# The Brusselator on a square: time and two space axes.
data:
  init_args:
    equation:
      class_path: datamodules.Brusselator
      init_args: {dimensions: 2, points: 24, nodes: 18}
    forcing:
      class_path: datamodules.SineSource
    steps: 25
    step: 0.04
    samples: 120
when:
  picard: {data: {init_args: {outputs: all}}}

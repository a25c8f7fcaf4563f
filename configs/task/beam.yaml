# The Euler-Bernoulli beam.
data:
  init_args:
    equation:
      class_path: datamodules.Beam
    forcing:
      class_path: datamodules.BeamLoad
    steps: 50
    step: 0.02
when:
  paper: {trainer: {max_epochs: 4900}}

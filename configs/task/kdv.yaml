# The Korteweg-de Vries equation, from random initial states: 28 train, 4 validate and 32 test.
data:
  init_args:
    equation:
      class_path: datamodules.KdV
    steps: 50
    step: 0.05
    samples: 64
    validation_share: 0.0625
    test_share: 0.5

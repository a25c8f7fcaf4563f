# The Kuramoto-Sivashinsky equation, from random initial states: 28 train, 4 validate and 32 test.
data:
  init_args:
    equation:
      class_path: datamodules.KuramotoSivashinsky
    steps: 50
    step: 0.25
    samples: 64
    validation_share: 0.0625
    test_share: 0.5

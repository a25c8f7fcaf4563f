# The FNO paper's Darcy flow on 85 x 85 points: 1,000 train, 50 validate and 200 test.
data:
  init_args:
    equation:
      class_path: datamodules.Darcy
    samples: 1250
    validation_share: 0.04
    test_share: 0.16

# The FNO paper's Burgers equation, from random initial states: 200 train, 10 validate and 40 test.
data:
  init_args:
    equation:
      class_path: datamodules.ViscousBurgers
    steps: 26
    step: 0.04
    samples: 250
    validation_share: 0.04
    test_share: 0.16

# The FNO paper's Navier-Stokes flow, from ten frames to the next ten: 90 train, 10 validate and 20 test.
data:
  init_args:
    equation:
      class_path: datamodules.NavierStokes
    steps: 20
    step: 1.0
    history: 10
    samples: 120
    validation_share: 0.0833
    test_share: 0.1667

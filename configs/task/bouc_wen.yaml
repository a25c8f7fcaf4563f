# Simulated hysteresis, with the official tests: give the folder of train.h5 and test.h5 as --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: "**/t*.h5"
    inputs: u
    outputs: y
    spacing: fs
    test_files:
      multisine: test.h5/multisine
      sinesweep: test.h5/sinesweep
    unscored: 300

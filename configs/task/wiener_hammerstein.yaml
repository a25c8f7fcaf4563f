# A measured circuit, with the official splits: give its file, or its pieces' folder, as --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: "**/WienerHammerstein_*.hdf5"
    join: true
    inputs: u
    outputs: y
    spacing: 1.953125e-05
    train_range: [5200, 105200]
    test_ranges:
      test: [105200, 184000]

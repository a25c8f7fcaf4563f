# A measured electronic Duffing oscillator, with the official splits: give --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: silverbox.mat
    inputs: V1
    outputs: V2
    spacing: 0.0016384
    train_range: [40650, 105712]
    test_ranges:
      multisine: [105712, 127400]
      arrow: [100, 40575]
      no_extrapolation: [100, 32100]

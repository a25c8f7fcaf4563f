# Measured water levels with overflow, with the official splits: give --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: cascaded_tanks.csv
    inputs: u
    outputs: y
    spacing: 4
    split_labels: [Est, "", Val]

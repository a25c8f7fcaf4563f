# Measured coupled electric drives at two levels, with the official split: give their folder as --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: "**/t*_*.csv"
    inputs: u1
    outputs: y1
    test_files:
      low: test_low.csv
      high: test_high.csv
    known_outputs: 10

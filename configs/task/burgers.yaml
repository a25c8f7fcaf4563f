# The neuraloperator package's Burgers files: give their folder, or one of them, as --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: burgers_*_16.pt
    initial: x
    outputs: y
    spacing: [0.06, 0.0625]
    score: rel_l2

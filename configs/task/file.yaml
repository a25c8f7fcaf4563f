# Named arrays in your own file: give --data.path, --data.inputs, --data.outputs and --data.spacing.
data:
  class_path: datamodules.FileData

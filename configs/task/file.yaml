# Your own files: give --data.path, --data.inputs, --data.outputs and --data.spacing.
data:
  class_path: datamodules.FileData

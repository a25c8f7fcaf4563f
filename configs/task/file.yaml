# Your own files: give --data.path, --data.outputs and any --data.inputs.
data:
  class_path: datamodules.FileData

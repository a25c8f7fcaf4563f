# A measured positioning drive with friction, with the official split: give its folder as --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: "**/DATA_EMPS*.mat"
    inputs: vir
    outputs: qm
    spacing: 0.001
    test_files:
      pulses: DATA_EMPS_PULSES.mat
    known_outputs: 20

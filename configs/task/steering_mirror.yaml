# A measured fine steering mirror at three levels, with the official split: give its folder as --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: "**/[uy]_*mV_*.npy"
    inputs: u
    outputs: y
    axes: time,channel,sample,sample
    spacing: 0.00015625
    periodic: true
    test_files:
      100mV: "*100mV_test*"
      200mV: "*200mV_test*"
      300mV: "*300mV_test*"

# A measured ground vibration test. Odd levels train, and even ones test: give their folder as --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    pattern: "**/F16Data_FullMSine_Level*.mat"
    inputs: Force
    outputs: Acceleration
    spacing: Fs
    split_in_time: true
    test_files:
      level_2: "*_Level2_Validation.mat"
      level_4: "*_Level4_Validation.mat"
      level_6: "*_Level6_Validation.mat"

# The LNO authors' reaction-diffusion file, with its own splits: give --data.path.
data:
  class_path: datamodules.FileData
  init_args:
    inputs: f_*
    outputs: u_*
    axes: sample,x,time
    spacing: [t, x]
    score: rel_l2

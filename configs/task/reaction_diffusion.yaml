# Reaction-diffusion with a quadratic source.
data:
  init_args:
    equation:
      class_path: datamodules.ReactionDiffusion
    forcing:
      class_path: datamodules.SineSource
      init_args: {quadratic: true}
    steps: 50
    step: 0.02
when:
  paper: {trainer: {max_epochs: 4700}}

labels:
  task: allen_cahn
  operator: constructed
data:
  class_path: datamodules.SimulatedData
  init_args:
    equation:
      class_path: datamodules.AllenCahn
      init_args:
        boundary: neumann
        length: 1.0
        points: 16
        nodes: 48
        tolerance: 1.0e-06
        diffusion: 0.005
        dimensions: 1
        radius: 1.0
        modes: 6
        rate: 1.0
    forcing: null
    test_forcing: null
    samples: 16
    steps: 8
    step: 0.08
    outputs: null
    batch_size: 3
    batches_per_epoch: 100
    validation_share: 0.0625
    test_share: 0.5
    folds: null
    fold: 0
    seed: 0
    resident: false
model:
  class_path: lfno.training.AdamModule
  init_args:
    lr: 0.0001
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
seed_everything: 0
operator:
  class_path: lfno.ConstructedPicard
  init_args:
    window: 0.17401369665354374
    size: 18
    nodes: 3
    iterations: 4
    pieces: 16
    sides:
    - 1.0
    boundary: neumann
    kind: trigonometric
    vectors: lines
    separable: true
    reach: 2.0
    bound: 1.7309114570315731
    measured:
      horizon: 0.56
      contraction: 0.43005055389825714
      error_estimate: 0.044389035952918106
      proved_window: 0.001146667229742902

seed_everything: 0
run_dir: null
ckpt_path: null
log_checkpoint: false
labels:
  recipe: tuned
  operator: picard
  task: allen_cahn
operator:
  class_path: lfno.FieldPicard
  init_args:
    species: null
    order: null
    boundary: null
    closed: null
    kind: null
    size: null
    max_step: null
    power: null
    free_spectrum: null
    degree: null
    terms: null
    units: null
    diffusion: null
    reaction: null
    residual: null
model:
  class_path: lfno.training.FieldPicardModule
  init_args:
    tolerance: 0.01
    search_budget: 1.0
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
    batch_size: 16
    batches_per_epoch: 1
    validation_share: 0.0625
    test_share: 0.5
    folds: null
    fold: 0
    seed: 0
    resident: false
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 2
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null

seed_everything: 0
run_dir: null
ckpt_path: null
log_checkpoint: false
labels:
  recipe: tuned
  operator: basis
  task: allen_cahn
operator:
  class_path: lfno.BasisOperator
  init_args:
    basis: eigen
    boundary: neumann
    modes:
    - 2
    - 3
    width: 2
    layers: 1
    tied: false
    activation: gelu
model:
  class_path: lfno.training.AdamModule
  init_args:
    lr: 0.008
    betas:
    - 0.9
    - 0.99
    weight_decay: 0.0
    decoupled_weight_decay: true
    precondition: false
    schedule: null
    stride: 1
    compile: false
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
    batches_per_epoch: 3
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
  gradient_clip_val: 1.0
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

seed_everything: 0
run_dir: null
ckpt_path: null
log_checkpoint: false
labels:
  recipe: tuned
  operator: fno
  task: duffing_c05
operator:
  class_path: lfno.FNO
  init_args:
    width: 4
    modes: 4
    layers: 2
    hidden: 4
    activation: gelu
    padding: 0.125
model:
  class_path: lfno.training.AdamModule
  init_args:
    lr: 0.016
    betas:
    - 0.9
    - 0.99
    weight_decay: 0.0
    decoupled_weight_decay: true
    precondition: false
    schedule: null
    stride: auto
    compile: false
data:
  class_path: datamodules.SimulatedData
  init_args:
    equation:
      class_path: datamodules.Duffing
      init_args:
        damping: 0.5
        stiffness: 1.0
        cubic: 1.0
    forcing:
      class_path: datamodules.DecayingSine
      init_args:
        amplitude:
        - 0.05
        - 10.0
        frequency: 5.0
        decay: 0.05
    test_forcing: null
    samples: 12
    steps: 32
    step: 0.1
    outputs: null
    batch_size: 7
    batches_per_epoch: 3
    validation_share: 0.1
    test_share: 0.1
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

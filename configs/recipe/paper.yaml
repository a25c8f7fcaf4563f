# Table 4 of the LFNO paper. Each task's file has its epochs, from Table 3.
model:
  class_path: lfno.training.AdamModule
  init_args:
    lr: 0.0025
    betas: [0.9, 0.999]
    weight_decay: 0.01
    decoupled_weight_decay: false
    stepping: false
    schedule:
      class_path: lfno.training.schedules.StepLR
trainer:
  max_epochs: 5000
  callbacks:
    # The paper stops early, but does not say how.
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {monitor: val/rel_l2, patience: 200, min_delta: 1.0e-4}
when:
  fields:
    data:
      init_args: {batch_size: 50}
    trainer:
      callbacks:
        - class_path: lightning.pytorch.callbacks.EarlyStopping
          init_args: {monitor: val/rel_l2, patience: 100, min_delta: 1.0e-4}
    model:
      init_args:
        lr: 0.002
        weight_decay: 0.0001
        schedule:
          init_args: {gamma: 0.5}

# Tuned for time to accuracy. An epoch is a fixed number of steps, whatever the size of the data.
model:
  class_path: lfno.training.AdamModule
data:
  init_args: {batch_size: 7, batches_per_epoch: 100}
trainer:
  max_epochs: 40
  gradient_clip_val: 1.0
when:
  fields:
    data:
      init_args: {batch_size: 3}
    trainer: {max_epochs: 80}
  fields states:
    data:
      init_args: {batch_size: 4}
  fields steady:
    data:
      init_args: {batch_size: 4}
  coarse steady:
    data:
      init_args: {batch_size: 16}
    trainer: {max_epochs: 40}

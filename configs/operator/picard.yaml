# One recipe for every system: the search in PicardModule chooses the size.
when:
  tuned:
    operator:
      class_path: lfno.Picard
    model:
      class_path: lfno.training.PicardModule
    data:
      init_args: {batch_size: 64, batches_per_epoch: 1}
    trainer:
      accelerator: cpu
      max_epochs: 10
      gradient_clip_val: null
  tuned records:
    data:
      init_args: {overlap: 1, batch_size: 256}
  tuned fields:
    operator:
      class_path: lfno.FieldPicard
    data:
      init_args: {batch_size: 16}
    trainer: {max_epochs: 4}
  tuned physics:
    operator:
      class_path: lfno.GreyBox

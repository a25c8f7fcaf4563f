when:
  tuned:
    operator:
      class_path: lfno.GatedLFNO
    model:
      init_args: {lr: 0.032, betas: [0.9, 0.95], stride: auto, precondition: true}
  tuned fields:
    operator:
      init_args: {layers: 3, modes: [2, 24], compand: 0.03}
    model:
      init_args: {lr: 0.02, betas: [0.9, 0.99]}
    trainer: {max_epochs: 70}
  tuned fields states:
    operator:
      init_args: {space: waves, modes: [2, 12], compand: null}
    model:
      init_args: {lr: 0.016}
  tuned fields steady:
    operator:
      init_args: {space: waves, width: 24, layers: 4, modes: [1, 24], anchored: false, compand: null}
    model:
      init_args: {lr: 0.016, betas: [0.9, 0.95], weight_decay: 0.1, loss: h1}
    trainer: {max_epochs: 80}
  tuned coarse steady:
    model:
      init_args: {loss: l2}
    trainer: {max_epochs: 40}
  tuned lines states:
    operator:
      init_args: {width: 24, modes: [2, 32]}
  paper:
    operator:
      class_path: lfno.LFNO
  paper fields:
    operator:
      init_args: {width: 16, modes: 4}
    model:
      init_args:
        schedule:
          init_args: {gamma: 0.8}

when:
  tuned:
    operator:
      class_path: lfno.GatedLFNO
    model:
      init_args: {lr: 0.016, stride: auto}
  tuned fields:
    operator:
      init_args: {layers: 3, modes: [2, 24], compand: 0.03}
    model:
      init_args: {precondition: true}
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

operator:
  class_path: lfno.FNO
when:
  tuned:
    operator:
      init_args: {width: 16, modes: 64, hidden: 32, activation: gelu, padding: 0.125}
    model:
      init_args: {lr: 0.016, stride: auto}
  tuned records:  # Measured records are excited over much of their band.
    operator:
      init_args: {modes: 512}
  tuned fields:
    operator:
      init_args: {modes: [8, 12]}
    model:
      init_args: {precondition: true}
  paper fields:
    operator:
      init_args: {width: 16, modes: 4}

operator:
  class_path: lfno.LNO
when:
  tuned:
    operator:
      init_args: {width: 8, modes: 4, layers: 4, hidden: 32, activation: gelu}
    model:
      init_args: {lr: 0.04, stride: auto}
  tuned fields:
    operator:
      init_args: {modes: [4, 8]}
    model:
      init_args: {lr: 0.016}
  paper fields:
    operator:
      init_args: {width: 16, modes: 4}

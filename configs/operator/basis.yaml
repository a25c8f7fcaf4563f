# Definition 1 of the Picard paper.
when:
  tuned:
    operator:
      class_path: lfno.BasisOperator
      init_args: {modes: [64], activation: gelu}
    model:
      init_args: {lr: 0.008}
  tuned fields:
    operator:
      init_args: {modes: [4, 16]}
  tuned fields steady:
    operator:
      init_args: {modes: [1, 8]}
  tuned allen_cahn_2d:
    operator:
      init_args: {modes: [4, 8, 8]}

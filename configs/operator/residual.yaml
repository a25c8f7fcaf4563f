# LFNO on what a fitted `picard` leaves: give that run as --model.picard_path.
when:
  tuned:
    operator:
      class_path: lfno.CorrectedPicard
    model:
      class_path: lfno.training.correction.CorrectionModule
      init_args: {lr: 0.032, betas: [0.9, 0.95], precondition: true, stepping: false}

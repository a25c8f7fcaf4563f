# LFNO on what a fitted `picard` leaves: give that run as --model.picard_path.
when:
  tuned:
    operator:
      class_path: lfno.CorrectedPicard
    model:
      class_path: lfno.training.correction.CorrectionModule
      init_args: {lr: 0.016, precondition: true, stepping: false}

# Random forcing in place of the paper's one-parameter families, at Table 3's budget.
# Score a run on a family that it has not seen with `lfno test RUN --data.test_forcing Chirp`.
- tasks: [duffing_c05, pendulum_c05]
  operators: [fno, lno, lfno]
  options: {trainer.max_epochs: 10}
  variants:
    random: {data.forcing: Multisine, data.forcing.amplitude: 0.5}
- tasks: [duffing_c05, pendulum_c05]
  operators: [picard]
  variants:
    random: {data.forcing: Multisine, data.forcing.amplitude: 0.5}
- tasks: [heat, reaction_diffusion]
  operators: [fno, lno, lfno]
  options: {trainer.max_epochs: 10}
  variants:
    random: {data.forcing: Multisine, data.forcing.frequency: [1, 20]}

# The Picard operator on fields: the Picard paper's equations beside FNO, then the LFNO paper's PDEs.
- tasks: [allen_cahn, fisher_kpp, nagumo, power_law, allen_cahn_2d]
  operators: [picard]
- tasks: [beam, heat, reaction_diffusion, brusselator, gray_scott]
  operators: [picard]
- tasks: [heat]
  operators: [picard]
  variants:
    random: {data.forcing: Multisine, data.forcing.frequency: [1, 20], data.test_forcing: SineSource}
- tasks: [reaction_diffusion]
  operators: [picard]
  variants:
    random:
      data.forcing: Multisine
      data.forcing.frequency: [1, 20]
      data.test_forcing: SineSource
      data.test_forcing.quadratic: true
- tasks: [allen_cahn, fisher_kpp, nagumo]
  operators: [fno]

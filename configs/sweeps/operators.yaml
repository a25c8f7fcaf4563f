# Every operator with three seeds.
program: lfno
command: ["${env}", "${program}", fit, --task=duffing_c05, "${args}"]
method: grid
metric: {name: val/rel_l2, goal: minimize}
parameters:
  operator: {values: [fno, lno, lfno, picard]}
  seed_everything: {values: [0, 1, 2]}

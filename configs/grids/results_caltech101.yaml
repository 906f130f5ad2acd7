# The Caltech101 table of docs/results.md. Each trainer has the noise type of its published figure.
datasets: caltech101
backbones: rn50
seeds: [1]
variants:
  - {trainers: [CoOp, PoND], noise: {sym: 0.5}, seeds: [1, 2, 3]}
  - {trainers: PTNL, noise: {sym: 0.5}}
  - {trainers: [NLPrompt, NAMVP], noise: {sym_global: 0.5}}
  - {trainers: JoAPR, noise: {sym_global: 0.5}, INPUT.VIEWS: 1}

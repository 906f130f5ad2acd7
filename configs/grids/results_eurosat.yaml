# The EuroSAT table of docs/results.md.
datasets: eurosat
backbones: rn50
noise: {sym: [0.25, 0.5, 0.75]}
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
variants:
  - {trainers: [ZeroshotCLIP, CoOp, PTNL, PoND]}
  - {trainers: [KernelEMCoOp, NLPrompt, NAMVP], seeds: [1, 2, 3]}
  - {trainers: TecoPrompt, noise: {sym_global: 0.5}, seeds: [1, 2, 3]}

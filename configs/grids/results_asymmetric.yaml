# The table of asymmetric noise in docs/results.md.
datasets: eurosat
backbones: rn50
noise: {asym_global: 0.3}
trainers: [CoOp, PTNL, PoND]
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]

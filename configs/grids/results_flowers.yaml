# NA-MVP on Flowers102, in docs/results.md.
datasets: oxford_flowers
backbones: rn50
trainers: NAMVP
noise: {sym_global: 0.5}
seeds: [1]

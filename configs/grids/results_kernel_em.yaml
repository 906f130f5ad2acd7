# The KernelEM tables of docs/results.md. The two encoders run at the precision that your own data gets.
trainers: KernelEM
noise: {sym: [0, 0.25, 0.5, 0.75], sym_global: [0.5, 0.75], pairflip: 0.5}
variants:
  - {datasets: eurosat, backbones: rn50, seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
  - {datasets: eurosat, backbones: vit_b32+dinov2_s, TRAINER.COOP.PREC: amp, seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
  - {datasets: caltech101, backbones: rn50, seeds: [1, 2, 3]}
  - {datasets: caltech101, backbones: vit_b32+dinov2_s, TRAINER.COOP.PREC: amp, seeds: [1, 2, 3]}

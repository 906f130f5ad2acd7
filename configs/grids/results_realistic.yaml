# The table of noise that depends on the images, in docs/results.md.
datasets: eurosat
backbones: rn50
noise: {instance: 0.4, zero_shot: 0.4, open_set: 0.4}
trainers: [CoOp, PTNL, PoND, NLPrompt, TecoPrompt, JoAPR, NAMVP, KernelEMCoOp, KernelEM]
seeds: [1, 2, 3]

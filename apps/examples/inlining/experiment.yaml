# Run ./prepare first. docs/inlining.md explains each step.
name: inlining
seed: 1
train:
  objective: {type: llvm_inlining, params: {corpus: corpus}}
  corpus:
    test: {share: 0.25}
    validation: {share: 0.15}
  validation: {every: 10}
  generations: 60
  population: 96
  sigma: 0.1
  optimizer: {type: adam, params: {lr: 0.05, beta1: 0.7, beta2: 0.99}}
  lr_schedule: {type: CosineAnnealingLR, params: {T_max: 60}}

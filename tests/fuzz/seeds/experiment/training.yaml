name: a
seed: 0x1f
pool: &pool {type: threads, workers: 2, resources: {cpus: 0.5, memory: 1GiB, gpus: "a100:2"}}
train:
  objective: {type: rastrigin, params: {dimension: 1_0}}
  generations: 5
  population: 8
  sigma: 1e-1
  strategy: {type: gradient, params: {estimator: ridge}}
  optimizer: {type: sgd, params: {lr: .1}}
  stop: {time: 1m30s}

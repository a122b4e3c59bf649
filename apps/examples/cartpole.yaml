# Balances a pole on a cart with a 4-16-2 tanh network. A return of 475 counts as solved.
name: cartpole
seed: 1
pool:
  type: processes
  workers: 2
train:
  objective:
    type: cartpole
    params: {hidden: [16], episodes: 4}
  generations: 300
  population: 64
  sigma: 0.1
  shaping: rank
  optimizer:
    type: adam
    params: {lr: 0.02}

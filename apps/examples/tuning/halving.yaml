seed: 1
job:
  function: digits.py:train
tune:
  space:
    lr: {low: 1e-3, high: 1, log: true}
    momentum: {low: 0.1, high: 0.95}
    decay: {low: 1e-6, high: 1e-1, log: true}
    hidden: {low: 8, high: 128, type: int, log: true}
  metric: accuracy
  trials: 40
  budget: {name: epochs, min: 1, max: 27}
  scheduler: halving

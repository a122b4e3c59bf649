seed: 1
job:
  command: [python3, classifier.py, "--lr={lr}", "--decay={decay}", "--hidden={hidden}",
            "--activation={activation}"]
  # Each trial is forked from an interpreter that has made these imports.
  framework: none
  warm_spares: true
  preload: [sklearn.datasets, sklearn.neural_network]
tune:
  space:
    lr: {low: 1e-4, high: 0.3, log: true}
    decay: {low: 1e-6, high: 1, log: true}
    hidden: {low: 8, high: 128, type: int, log: true}
    activation: [relu, tanh, logistic]
  metric: {name: accuracy, goal: maximize}
  trials: 40
  early_stop: asha
  run_best: {args: [--epochs=100]}

job:
  command:
    - python
    - train.py
    - optimizer.name={optimizer}
    - +optimizer.momentum={momentum}
    - model.hidden={hidden}
    - clip={clip}
    - hydra.run.dir={output_dir}
tune:
  space:
    optimizer: [sign, sgd]
    momentum: {choices: [0.9], when: {optimizer: sgd}}
    hidden: [[2], [8, 16]]
    clip: {choices: [null, 0.001], when: {optimizer: sgd}}
  metric: loss

# Fits a linear classifier to scikit-learn's digits by maximising accuracy itself, which has no
# gradient. The run ends by reporting accuracy on images that training never saw.
name: digits
seed: 1
train:
  objective:
    type: python
    params:
      factory: digits.py:make_objective
      args: {batch_size: 512}
      report: digits.py:report
      dimension: 650
  generations: 400
  population: 128
  sigma: 0.1
  optimizer:
    type: adam
    params: {lr: 0.01}

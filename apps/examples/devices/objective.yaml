# Needs PyTorch. For an accelerator, add --set pool.resources.gpus=1 or --set pool.resources.tpus=1.
files: ["*.py"]
train:
  objective: {type: python, params: {factory: objective.py:make_reward, dimension: 8}}
  optimizer: {type: adam, params: {lr: 0.05}}

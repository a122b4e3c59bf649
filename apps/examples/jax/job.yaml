job:
  command: [python, train.py]
  framework: jax
  procs_per_node: 2

files: [elastic.py]
job:
  command: [python3, elastic.py]
  nodes: {min: 1, max: 4}
  max_restarts: 3
  hang_timeout: 1m
  warm_spares: true
  preload: [sklearn.datasets]

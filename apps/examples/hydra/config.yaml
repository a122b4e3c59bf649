optimizer:
  name: sign
  lr: 0.01
model:
  hidden: [4]
clip: null

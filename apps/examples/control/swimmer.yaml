# The settings of Mania, Guy and Recht (2018). It needs a Python with gymnasium, mujoco and imageio.
name: swimmer
seed: 1
train:
  objective: {type: gymnasium, params: {env: Swimmer-v5, normalize: false}}
  strategy: {type: ars, params: {step_size: 0.02, top_directions: 1}}
  population: 2
  sigma: 0.01
  validation: {every: 25}
  stop: {steps: 2000000}

# The settings of Mania, Guy and Recht (2018). It needs a Python with gymnasium, mujoco and imageio.
name: hopper
seed: 1
train:
  objective: {type: gymnasium, params: {env: Hopper-v5, shift: 1}}
  strategy: {type: ars, params: {step_size: 0.01, top_directions: 4}}
  population: 16
  sigma: 0.025
  validation: {every: 10}
  stop: {steps: 7000000}

# The settings of Mania, Guy and Recht (2018). It needs a Python with gymnasium, mujoco and imageio.
name: half_cheetah
seed: 1
train:
  objective: {type: gymnasium, params: {env: HalfCheetah-v5}}
  strategy: {type: ars, params: {step_size: 0.02, top_directions: 4}}
  population: 64
  sigma: 0.03
  validation: {every: 3}
  stop: {steps: 12500000}

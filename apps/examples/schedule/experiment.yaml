# cmake -B build && cmake --build build && troupe lr-schedule experiment.yaml && troupe run experiment.yaml
name: sawtooth
plugins: [build/libcyclic.so]
pool: {workers: 2}
train:
  objective: {type: rosenbrock, params: {dimension: 10}}
  generations: 200
  optimizer: {type: adam, params: {lr: 0.05}}
  lr_schedule: {type: sawtooth, params: {period: 50}}

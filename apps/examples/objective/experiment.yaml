# cmake -B build && cmake --build build && troupe run experiment.yaml
name: bowl
plugins: [build/libbowl.so]
pool: {workers: 2}
train:
  objective: {type: bowl, params: {dimension: 20, center: 3}}
  generations: 300
  optimizer: {type: adam, params: {lr: 0.03}}

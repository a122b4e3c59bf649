# cmake -B build && cmake --build build && troupe run experiment.yaml
name: politely
plugins: [build/libprefixed.so]
pool: {type: prefixed, params: {prefix: [nice, -n, "19"]}, workers: 2}
train:
  objective: {type: cartpole, params: {hidden: [16]}}
  optimizer: {type: adam, params: {lr: 0.05}}

# cmake -B build && cmake --build build && troupe run experiment.yaml
name: fit-line
plugins: [build/libparameter_server.so]
pool: {workers: 2}
actor: {type: fit_line, params: {steps: 200}}

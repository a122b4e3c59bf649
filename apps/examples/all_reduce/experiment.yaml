# cmake -B build && cmake --build build && troupe run experiment.yaml
name: all-reduce
plugins: [build/liball_reduce.so]
pool: {workers: 2}
actor: {type: all_reduce, params: {members: 4, length: 10000000}}

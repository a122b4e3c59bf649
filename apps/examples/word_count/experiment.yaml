# cmake -B build && cmake --build build && troupe run experiment.yaml
name: word-count
plugins: [build/libword_count.so]
pool: {workers: 2}
actor: {type: word_count, params: {inputs: [word_count.cpp, word_count.proto]}}

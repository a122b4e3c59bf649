# cmake -B build && cmake --build build && troupe run experiment.yaml
name: actor-learner
plugins: [build/libactor_learner.so]
pool: {workers: 2}
actor: {type: actor_learner, params: {explorers: 3, updates: 400}}

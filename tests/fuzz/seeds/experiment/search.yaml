env: {A: "{lr}"}
job:
  command: run --lr {lr} "{n}" {act} {amp} {m}
  nodes: {min: 1, max: 2}
  resources: {tpus: "v5e:2x2"}
tune:
  space:
    lr: {low: 1e-5, high: 1e-1, log: true}
    n: &n {low: 1, high: 4, type: int}
    m: {<<: *n, when: {n: [1, 2]}}
    act: [relu, tanh]
    amp: [[], [--amp]]
  constraints: ['n * 2 ** m // 3 % 7 <= 4096 and not (act != "tanh" or -lr > 1)']
  enqueue: [{n: 1}]
  metric: [{name: loss, goal: minimize, pattern: 'x=(\d+)'}]
  trials: 5
  early_stop: asha
  run_best: {job.nodes: 3, args: [--epochs=100]}

# Needs PyTorch. For an accelerator, add --set job.resources.gpus=1 or --set job.resources.tpus=1.
files: ["*.py"]
job:
  command: [python3, train.py, "{lr}", "{output_dir}"]
  resources: {cpus: 1, memory: 2GiB}
tune:
  space:
    lr: [0.01, 0.1]

job:
  command: [python, tiny_bert.py, --lr, "{lr}", --batch-size, "{batch_size}", --output, "{output_dir}"]
tune:
  space:
    lr: [0.001, 0.0001]
    batch_size: [64, 16]
  metric: eval_loss
  early_stop: asha

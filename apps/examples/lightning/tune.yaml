job:
  command: [python, regression.py, --lr, "{lr}", --batch-size, "{batch_size}", --output, "{output_dir}"]
tune:
  space:
    lr: [0.002, 0.0002]
    batch_size: [64, 8]
  metric: val_loss
  early_stop: asha

"""What tensors mean to a person: files to inputs, and outputs to classes, boxes and masks."""

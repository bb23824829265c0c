"""What a model's tensors mean to a person: files to inputs, and outputs to answers. Also a small demo model."""

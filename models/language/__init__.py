"""Language models: from a prompt to tokens, through a model's prefill and decode signatures, and back to text."""

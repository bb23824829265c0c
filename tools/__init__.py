"""What people do with a model, each a Python function, and the command line over them."""

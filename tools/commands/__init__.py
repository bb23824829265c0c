"""One module for each command. Each is a Python function that returns its result, and prints nothing."""

"""The parts of `batch`: the list of files, the workers, and the results file."""

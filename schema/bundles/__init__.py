"""The files that models travel in: archives, C arrays, and language models' bundles."""

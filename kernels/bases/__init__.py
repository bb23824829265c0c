"""Base classes and helpers that the kernels of one family of ops share."""

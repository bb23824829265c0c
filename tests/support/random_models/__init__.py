"""Seeded random models, on which the back ends are compared with NumPy.

There are three kinds: `graphs` of any ops, `kernel_graphs` that each need one special kernel, and `programs` with
control flow and variables. The other modules hold the layers that they are made from.
"""

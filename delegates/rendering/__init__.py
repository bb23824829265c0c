"""Writes formulas and indices in a language like C. The C and OpenCL back ends each add what is their own."""

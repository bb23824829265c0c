"""The stock kernels, one small family to a file. Importing a file registers its ops; `op_files.py` lists them."""

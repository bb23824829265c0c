"""Runs nodes on an OpenCL device. Importing any module here but `codegen` and `traits` needs pyopencl."""

"""Runs nodes on an OpenCL device. What builds kernels or touches the device needs pyopencl; `codegen` does not."""

"""Whether TensorFlow Lite Micro runs a model, in how large an arena, and the source files that put it on a device."""

"""The generated inner loops. Each is described by a frozen spec, which alone decides its code."""

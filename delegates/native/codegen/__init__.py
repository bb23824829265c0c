"""Generators of LLVM IR. Each kernel is described by a frozen spec, which alone decides its code."""

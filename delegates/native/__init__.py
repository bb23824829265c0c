"""The native back end, which generates machine code for a graph and the host CPU through LLVM."""

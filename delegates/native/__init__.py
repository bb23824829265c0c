"""Machine code for this graph on this CPU, generated through LLVM."""

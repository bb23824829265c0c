"""How a kernel's code is written: LLVM IR as text, the calling convention, the driver, and object files."""

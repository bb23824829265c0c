"""LiteRT's other interfaces: `CompiledModel` with its buffers and options, and `replace_litert`."""

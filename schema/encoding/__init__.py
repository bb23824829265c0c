"""How FlatBuffers and Protocol Buffers are read and written, with every offset checked."""

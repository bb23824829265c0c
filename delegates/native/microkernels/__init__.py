"""The generated inner loops. The code of each depends only on its spec, which is a frozen dataclass."""

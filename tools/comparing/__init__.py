"""What `compare` runs a model against: LiteRT, or another conversion of the same network."""

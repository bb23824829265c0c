"""The parts of `evaluate`: labelled samples, and how answers are scored against them."""

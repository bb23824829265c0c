"""The parts of `tools/fuzz.py`: models to start from, ways to change them, and one trial."""

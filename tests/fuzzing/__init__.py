"""The parts of `tests/fuzzing/fuzz.py`: models to start from, ways to change them, and one trial."""

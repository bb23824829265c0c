"""The fuzzer. From tests/: `python -m fuzzing --help`.

`fuzz.py` is the main loop. It takes a model from `ops.py`, `flex.py`, `graphs.py`, `jobs.py` or `language.py`, damages
it with `mutations.py` or `bundles.py`, and runs it with `trial.py`. Many tests use these models too.
"""

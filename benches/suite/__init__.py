"""The parts of benches/run.py. Each has a `measure` that yields tables."""

"""The tables of `python -m experiments.benchmark`. Each is a function that yields rows."""

"""Measurements. Each part is a module that prints Markdown; `python -m benchmarks` runs them."""

"""Benchmarks. Run them from the repository's root, with nothing else busy."""

"""Loads what a model is shown: a context's inputs, refs, search and the memory's tools."""

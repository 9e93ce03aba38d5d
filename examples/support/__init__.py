"""A support chat in the browser: `python -m examples.support`."""

"""Example crews, and the demo that runs one across processes."""

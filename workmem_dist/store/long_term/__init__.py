"""Long-term memory as Redis holds it."""

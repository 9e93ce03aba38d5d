"""Claims steps and runs agents on them."""

"""Runs random plans under random faults, and checks the promises afterwards. See docs/chaos.md."""

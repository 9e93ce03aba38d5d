"""Records, value encoding and plan checks. No I/O."""

"""Memory, Task and Claim: the async API."""

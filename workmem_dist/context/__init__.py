"""Token counting, rendering and selection. No Redis."""

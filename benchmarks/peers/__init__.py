"""One module for each system compared, with its pinned requirements beside it."""

"""The `workmem` command."""

from workmem_dist.cli.app import main

__all__ = ["main"]

"""Snapshots, the reasons why a task waits, and the checks of `workmem doctor`."""

"""Sees tasks through: lost leases, cascades, compaction, promotion and deletion."""

"""Connections to Redis: addresses, routing, retries and replication."""

"""Durable conversations in each provider's own form."""

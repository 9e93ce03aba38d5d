"""Adapters for agent frameworks, and an MCP server. Each needs its extra, and uses only the public API."""

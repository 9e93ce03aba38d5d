"""An MCP server through which any client is a member of a crew."""

from workmem_dist.errors import MissingExtra

try:
    from workmem_dist.integrations.mcp.http import serve_http
    from workmem_dist.integrations.mcp.tools import server_for
except ImportError as error:
    raise MissingExtra("`workmem mcp`", "mcp", error) from None

__all__ = ["serve_http", "server_for"]

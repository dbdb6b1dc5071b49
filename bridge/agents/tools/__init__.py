"""The MCP server that offers the bridge's own tools to agents."""

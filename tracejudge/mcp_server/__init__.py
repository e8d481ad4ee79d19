"""The MCP server, which gives a coding agent the queries of the commands as tools."""

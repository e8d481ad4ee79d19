"""Serves the web console. Its pages are rendered on the server, with no build step and nothing from other sites."""

"""The web console: pages rendered on the server, with no build step and nothing fetched from elsewhere."""

from tracejudge.console.app import console_app

__all__ = ["console_app"]

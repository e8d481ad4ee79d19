"""Calls judge models through the providers' APIs. `client.py` is the entry point."""

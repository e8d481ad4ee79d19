"""Calls to judge models."""

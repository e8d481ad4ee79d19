"""Vocabulary, settings, masking and the store."""

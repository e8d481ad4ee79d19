"""The types, settings, masking and store that the other packages share."""

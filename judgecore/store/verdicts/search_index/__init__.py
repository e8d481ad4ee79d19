"""The full-text index behind the console's search: its entries, its words, and reading pages from it."""

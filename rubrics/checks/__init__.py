"""Code checks, which judge an answer without a model."""

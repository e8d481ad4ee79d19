"""The pages on which people give labels and review them."""

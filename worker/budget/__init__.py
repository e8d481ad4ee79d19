"""What judging costs, and how it is kept under the daily cap."""

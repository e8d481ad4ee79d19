"""Starts and ends alerts, and checks for the problems with measurement that are not drift."""

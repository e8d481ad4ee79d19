"""Writes records for people: terminal tables and text, and JUnit XML."""

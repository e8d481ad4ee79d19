"""The rubric format, its loader, prompt rendering and the built-in rubrics."""

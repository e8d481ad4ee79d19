"""Trying a draft of a rubric on stored traces, and proposing one from people's labels. No verdict is stored."""

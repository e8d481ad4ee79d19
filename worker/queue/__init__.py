"""The job queue: sending due work to Celery, running it, and storing its results."""

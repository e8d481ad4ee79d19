"""The pass rates and metrics that commands, the console and Prometheus show."""

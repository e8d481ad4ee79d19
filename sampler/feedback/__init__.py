"""End users' thumbs-up and thumbs-down: finding them in telemetry, and storing them for the sampler."""

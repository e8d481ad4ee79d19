"""Takes traces in, by OTLP, from backends and from files, and samples them for judging."""

"""How a trace's spans become the one transcript that judges are shown."""

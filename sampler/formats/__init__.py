"""The shapes in which backends hand out spans, one a module. Files and pull share them."""

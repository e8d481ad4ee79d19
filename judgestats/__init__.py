"""Pure statistics: no I/O and no clock."""

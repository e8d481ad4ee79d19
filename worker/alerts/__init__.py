"""Starting and ending alerts, and the alerts that are not about drift."""

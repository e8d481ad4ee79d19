"""The console's pages, apart from those for labelling."""

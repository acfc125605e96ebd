"""Studies, and running their cells as a sweep."""

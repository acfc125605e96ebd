"""A folder of slide results: naming, writing and reading each slide's part of it."""

"""The stored formats: runs, sweeps and bundles."""

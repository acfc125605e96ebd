"""Which patches train, validate and test: splits and folds with no leaks."""

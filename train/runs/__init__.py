"""What a user trains: a single run, its folds, a student or a brief tuning, and the recipes that they follow."""

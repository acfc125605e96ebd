"""A bundle's figures and report on labelled patches, and Kaggle's submission."""

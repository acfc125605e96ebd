"""The classifier, the backbones that it can be built on, and their published weights."""

"""From a scanner's files to pixels: finding slides, knowing them by their bytes, and reading them at any spacing."""

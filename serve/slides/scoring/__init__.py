"""From a slide's pixels to its windows' scores: the first look, the screen and the second look."""

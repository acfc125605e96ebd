"""A slide and its stored result, with no engine. Needs the `slide` extra."""

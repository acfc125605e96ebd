"""`review.sqlite`: the log of entries, the roster that follows from them, and an index of the slides' records."""

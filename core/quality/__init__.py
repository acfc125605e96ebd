"""Whether a model can judge a patch or a window: how it looks, and the limits that it must keep."""

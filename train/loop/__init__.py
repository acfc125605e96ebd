"""The one training loop, with its optimizers, its stopping rules and the hardware that it runs on."""

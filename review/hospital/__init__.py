"""The routes that a hospital's programs call: its interface engine, and its monitoring."""

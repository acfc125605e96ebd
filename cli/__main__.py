"""`python -m sentinode.cli`."""

from sentinode.cli.main import main

if __name__ == "__main__":
    main()

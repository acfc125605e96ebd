"""How library code tells its caller what is happening. It never prints."""


class Progress:
    """Ignores everything. Subclass it to show or log what a stage reports."""

    def note(self, text: str) -> None:
        """Something that the user should read."""

    def update(self, task: str, done: int, total: int) -> None:
        """`done` of `total` units of `task` are finished."""


SILENT = Progress()

"""What a slide shows: its tissue, and from its windows' scores, its lesions and its verdict."""

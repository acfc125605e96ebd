"""Who is at the workstation: whoever has its token, or a person whom the hospital's provider vouches for."""

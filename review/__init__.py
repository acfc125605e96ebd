"""The pathologist's workstation: a web app on a folder of slide results. `server.review` runs it."""

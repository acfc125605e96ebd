"""Looking after a folder of results: its backup, its access log, and erasing a case from it."""

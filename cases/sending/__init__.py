"""What goes to the hospital when a case is signed: its report to the LIS, and its annotations to the PACS."""

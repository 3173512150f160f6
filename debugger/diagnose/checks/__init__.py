"""`diagnose`: a file for each check, listed in `command.py`, and what they share in `evidence/`."""

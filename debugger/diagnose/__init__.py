"""The commands that find a fault."""

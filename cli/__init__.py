"""Turns lines into calls on a Session, and results into text or JSON."""

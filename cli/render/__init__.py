"""Turns results into lines of styled text. Nothing here prints."""

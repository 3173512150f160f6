"""Watches a user's program for the call or the training step that goes wrong, and keeps it.

`running` starts the program with `watch/` on its path. The watchers in there leave notes in a
scratch folder, `judging` reads them, `collecting` makes a capture of them, and `files` reads one.
"""

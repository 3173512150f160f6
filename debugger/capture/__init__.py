"""Watches a user's program for the onnxruntime call that goes wrong, and keeps that call.

`running` starts the program with `watch/` on its path. The watcher in there leaves notes in a
scratch folder, `collecting` makes a capture of them, and `files` reads one.
"""

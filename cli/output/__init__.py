"""Where replies go: a pipe, a terminal or JSON."""

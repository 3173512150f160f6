"""This machine's memory, allocator and threads."""

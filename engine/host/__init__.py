"""This machine's memory, allocator, threads and processes."""

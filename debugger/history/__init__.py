"""A run in time: its checkpoints, its accounts, and how it is paused."""

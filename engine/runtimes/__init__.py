"""The engines that people ship on, one in each file."""

"""The interactive prompt: keys, completion and colours."""

"""Runs a model in a loop: a decoder token by token, or any model with a state step by step."""

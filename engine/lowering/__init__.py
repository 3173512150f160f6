"""`lower`: writes a graph as an instruction program."""

"""What the checks share: the runs, the roles of the inputs, and the search for a leak."""

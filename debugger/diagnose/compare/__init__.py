"""`compare`: finds where our run parts from another, and says what differs there.

`sides` opens the other side. `lockstep` runs both and measures each tensor that they share, led by
a `guide`, or by the `scout` where only values can pair them. `narrowing` finds the culprits behind
a wrong tensor, `explaining` words them, and `report` builds the result. Start at `command`.
For a file with scales, `quantised` gives the copy that is compared, `misfits` the scales that are
wrong, and `float_ops` what to leave unquantised.
"""

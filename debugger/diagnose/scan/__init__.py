"""`scan`: every NaN and infinity of a run, and the numbers close to going wrong."""

"""`compare`: runs two sides in step, and ranks their tensors by error."""

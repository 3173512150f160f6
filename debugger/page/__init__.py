"""The page that `view` serves and `report` writes: its data, and in `static/` what draws it."""

"""What a user's words mean: names, locations and expressions."""

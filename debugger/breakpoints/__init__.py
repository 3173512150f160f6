"""Where the user has asked to stop: breakpoints, catches and watches."""

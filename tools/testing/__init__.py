"""`SingleOpModel` and its companions, which `featherlite.testing` makes public."""

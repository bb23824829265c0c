"""What every delegate compiles: a few kinds of operation, over strided views, with scalar formulas inside."""

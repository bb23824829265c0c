"""The intermediate representation (IR): a few kinds of operation on strided views, with scalar formulas inside."""

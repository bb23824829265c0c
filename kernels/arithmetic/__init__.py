"""The rules of arithmetic that op families share, each written once."""

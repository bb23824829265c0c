"""Turns results into text, JSON, pictures and videos."""

"""The C that compiled models share. Each file is copied into those that need it."""

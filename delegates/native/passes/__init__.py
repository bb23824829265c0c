"""The passes that only the native back end needs, since they serve its microkernels and its scheduler."""

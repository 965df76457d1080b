"""Atomic files and folders, checksums, format versions and migrations."""

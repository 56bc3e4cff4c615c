"""Errors, files and the other things that every package needs."""

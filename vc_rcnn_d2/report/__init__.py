"""Figures, and the HTML page that describes a run."""

"""Captures on disk, and the launches and results that they hold."""

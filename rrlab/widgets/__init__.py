"""Views of launches and comparisons. Each is thin: what it shows is also available as plain Python."""

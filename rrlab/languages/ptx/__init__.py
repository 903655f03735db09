"""Finding and parsing PTX."""

"""The compiled checks, which watch every step of every block: races, barriers, bounds and unwritten values."""

"""The front ends. Each reads the code of one language, and lowers it to a Program."""

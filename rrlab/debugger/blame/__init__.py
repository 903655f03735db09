"""From elements that differ to the lines of a port that are wrong. docs/internals/blame.md has the method."""

"""Running builds of a model through a user's frame runner, and judging their products against the baseline's."""

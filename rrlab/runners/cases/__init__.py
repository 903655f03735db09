"""Runner cases: a launch as a manifest for any runner, whose outputs are compared later."""

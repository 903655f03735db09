"""One block under a microscope: its trace, stepping through it, and what follows from it."""

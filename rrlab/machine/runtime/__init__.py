"""Running a Program: emulated memory, the scheduler, and the worker threads around it."""

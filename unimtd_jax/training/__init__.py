"""One training loop, with its checkpoints, and the tasks that it runs."""

"""Where and when jobs run: the workers, the queue of jobs, and the time left."""

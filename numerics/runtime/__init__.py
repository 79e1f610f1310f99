"""Where and how torch runs: devices, threads, and the state that it keeps for each thread."""

"""What can be measured of a checkpoint on a task. `table` lists every diagnostic."""

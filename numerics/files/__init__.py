"""Reading the checkpoints and data that users bring, and writing our own files. Nothing here runs code from a file."""

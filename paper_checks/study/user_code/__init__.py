"""The user's functions and classes as code: telling them from edited ones, and sending them to workers."""

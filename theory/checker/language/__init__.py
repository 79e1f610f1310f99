"""Terms: how they are built, substituted, differentiated and printed."""

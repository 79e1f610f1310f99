"""What a remedy acts on: the protocol, and its two implementations, for the engine and for any torch model."""

"""`python -m trainability` is the `trainability` command."""

from trainability.commands.main import main

main()

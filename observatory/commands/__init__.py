"""What each subcommand does. `observatory.cli` reads the command line."""

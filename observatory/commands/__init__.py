"""These modules do the work of the subcommands. `observatory.cli` reads the command line."""

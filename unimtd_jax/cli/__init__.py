"""The `unimtd` command: a thin module per subcommand."""

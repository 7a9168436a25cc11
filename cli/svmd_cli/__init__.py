"""The `svmd` command."""

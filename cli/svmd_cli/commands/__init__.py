"""The commands. Importing one of these modules registers its commands in `svmd_cli.app`."""

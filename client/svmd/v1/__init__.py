"""The stubs generated from proto/svmd/v1."""

"""The API: transport-neutral handlers, the gRPC and HTTP transports that call them, and the Prometheus endpoint."""

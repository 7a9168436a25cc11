"""The wire format that the SDK and the server share: how arrays, options, results and errors become messages."""

# The minimum keepalive interval. The server disconnects a client that pings more often, so both must use this value.
MIN_KEEPALIVE_MS = 1000

"""The HTTP/JSON transport for the read-only RPCs. routes.py lists them, and listener.py is the entry point.

JSON worker processes import this package, json_workers.py, requests.py and responses.py. Those modules must not
import the handlers, which load Numba and SQLAlchemy.
"""

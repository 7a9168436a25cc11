"""Persistent storage: metadata in a SQL database, and files in a blob store. Start reading at store.py.

The modules `versions` and `aliases` are part of this package's interface.
"""

from svmd_server.registry import aliases, versions
from svmd_server.registry.backup import create_backup
from svmd_server.registry.blob_store import BlobStore, open_blob_store, write_atomically
from svmd_server.registry.database import Caller, Database, RequestIdentity, StatementRunner, WriteTransaction
from svmd_server.registry.names import PROD_ALIAS, Ref, check_id, check_name, check_tags, parse_ref
from svmd_server.registry.schema import jobs as jobs_table
from svmd_server.registry.schema import state as state_table
from svmd_server.registry.store import Store
from svmd_server.registry.versions import check_model_file, compute_file_digest

__all__ = [
    "PROD_ALIAS",
    "BlobStore",
    "Caller",
    "Database",
    "Ref",
    "RequestIdentity",
    "StatementRunner",
    "Store",
    "WriteTransaction",
    "aliases",
    "check_id",
    "check_model_file",
    "check_name",
    "check_tags",
    "compute_file_digest",
    "create_backup",
    "jobs_table",
    "open_blob_store",
    "parse_ref",
    "state_table",
    "versions",
    "write_atomically",
]

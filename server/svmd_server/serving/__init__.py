"""Serves predictions from models in memory.

`dispatcher` receives each prediction and decides where it runs. `resolver` maps its reference to a version, which
`model_cache` holds as a `LoadedModel`. `batcher` scores small concurrent requests together.
"""

from svmd_server.serving.dispatcher import Dispatcher
from svmd_server.serving.loaded_model import LoadedModel, ScoringRequest
from svmd_server.serving.model_cache import trim_heap
from svmd_server.serving.model_files import export_model_file, import_model_file
from svmd_server.serving.resolver import ChangeToken, ModelResolver

__all__ = [
    "ChangeToken",
    "Dispatcher",
    "LoadedModel",
    "ModelResolver",
    "ScoringRequest",
    "export_model_file",
    "import_model_file",
    "trim_heap",
]

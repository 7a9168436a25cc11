"""The svmd service, and `load_model`, which opens a model file without a server.

Each subpackage imports only those before it in this order: registry, serving, jobs, api. They may import the top-level
modules, except standalone.py and app.py, which starts the server.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from svmd_server.standalone import LocalModel, load_model

__all__ = ["LocalModel", "load_model"]


def __getattr__(name: str) -> Any:
    # Imported lazily: standalone.py imports Numba, which is slow, and the command may need only the settings.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from svmd_server import standalone

    return getattr(standalone, name)

"""The optimizer of a distributed training job. Import `instep.torch` or `instep.numpy`."""

from instep._engine import Footprint, Statistics
from instep._library import library as _library
from instep.errors import Error

__all__ = ["Error", "Footprint", "Statistics", "__version__"]

__version__: str = _library.version().decode()

"""The versions that a result came from, read without importing the libraries."""

import contextlib
import importlib.metadata
import platform


def library_versions(*libraries: str) -> dict[str, str]:
    """Python's, and those of the named libraries that are installed."""
    versions = {"python": platform.python_version()}
    for name in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions

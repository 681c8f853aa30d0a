__version__ = "0.3.0"

LIBRARIES = ("torch", "onnxruntime", "gymnasium", "gymnasium-robotics", "mujoco")


def versions() -> dict[str, str]:
    """Of seqrl, and of those libraries behind a result that are installed."""
    from contextlib import suppress
    from importlib.metadata import PackageNotFoundError, version

    found = {"seqrl": __version__}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found

"""The acting graph that a policy's folder keeps, so that the next process needs no torch."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqrl.files import write_atomically
from seqrl.policy.storage import ANY_KEY, GRAPH, PolicyConfig
from seqrl.version import __version__

DECLARATION = "seqrl declares: "


def declaration(**facts: Any) -> str:
    """Return the doc string with which a graph says what its model would."""
    return DECLARATION + json.dumps(facts)


def declared(graph: bytes) -> dict[str, Any]:
    """Read the declaration, which precedes the weights. Importing onnx would take far longer."""
    start = graph.index(DECLARATION.encode()) + len(DECLARATION)
    return json.loads(graph[start : graph.index(b"}", start) + 1])


def read_graph(folder: Path, config: PolicyConfig, task: int) -> bytes | None:
    for path in folder.glob(GRAPH.format(task=task, key=ANY_KEY)):
        with suppress(OSError):
            if path.name == _graph_name(config, task, graph := path.read_bytes()):
                return graph
    return None


def write_graph(folder: Path, config: PolicyConfig, task: int, graph: bytes) -> None:
    """It is only a cache, so a folder that is read-only or full goes without."""
    with suppress(OSError):
        path = folder / _graph_name(config, task, graph)
        write_atomically({path: graph})
        for stale in set(folder.glob(GRAPH.format(task=task, key=ANY_KEY))) - {path}:
            stale.unlink()


def _graph_name(config: PolicyConfig, task: int, graph: bytes) -> str:
    """The name changes with the weights, the config and the library, and with any damage."""
    key = f"{__version__} {DECLARATION} {task} {config.model_dump_json()}".encode()
    return GRAPH.format(task=task, key=hashlib.sha256(key + graph).hexdigest()[:16])

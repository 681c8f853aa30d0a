"""The policy folder: config.json, model.safetensors, and a cached acting graph."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from seqrl.data.task import Task
from seqrl.errors import SeqrlError, newer_format
from seqrl.files import check_not_input, read_own_json, write_atomically
from seqrl.records import Record

FORMAT_VERSION = 3
OLDER_VERSIONS = (1, 2)  # they lack fields that have defaults
CONFIG, WEIGHTS = "config.json", "model.safetensors"
GRAPH = "actor-{task}-{key}.onnx"
ANY_KEY = "[0-9a-f]" * 16
GRAPHS = GRAPH.format(task="*", key=ANY_KEY)


class PolicyConfig(Record):
    library: Literal["seqrl"] = "seqrl"
    format_version: int = FORMAT_VERSION
    method: str
    settings: dict[str, Any]
    provenance: dict[str, Any]
    """It records the data, environment, budget, seed and versions behind the weights."""
    weights_sha256: str
    tasks: tuple[Task, ...] = Field(min_length=1)

    @field_validator("format_version")
    @classmethod
    def _upgraded(cls, version: int) -> int:
        """An older policy that is saved again is written with today's fields."""
        return FORMAT_VERSION if version in OLDER_VERSIONS else version


def read_policy(folder: Path) -> tuple[PolicyConfig, bytes]:
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            unfinished = (folder / "run.json").exists()
            raise SeqrlError(
                f"There is no policy in {folder}: it has no {name}. "
                + (
                    "Finish its run with --resume."
                    if unfinished
                    else "Name a folder that training wrote."
                )
            )
    content = read_own_json(folder / CONFIG)
    if content is None:
        raise SeqrlError(
            f"{folder / CONFIG} is damaged or is not seqrl's. Restore it from a copy. For a "
            "transformers model, use `seqrl import`."
        )
    if content.get("format_version") not in (*OLDER_VERSIONS, FORMAT_VERSION):
        raise newer_format(folder, content.get("format_version"), FORMAT_VERSION)
    try:
        config = PolicyConfig(**content)
    except SeqrlError as error:
        raise SeqrlError(
            f"{folder / CONFIG} is damaged: {error}. Restore it from a copy."
        ) from None
    weights = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != config.weights_sha256:
        raise SeqrlError(
            f"{folder / WEIGHTS} is damaged, or belongs to another policy. Restore it from a copy."
        )
    return config, weights


def write_policy(
    folder: Path, config: PolicyConfig, weights: bytes, overwrite: bool, inputs: list[Path]
) -> None:
    """A variant of a policy never replaces the original, whose files are `inputs`."""
    if folder.exists() and not folder.is_dir():
        raise SeqrlError(f"{folder} is a file. Name a folder for the policy.")
    check_replaceable(folder)
    stored = read_own_json(folder / CONFIG)
    if stored and not overwrite and PolicyConfig(**stored) != config:
        raise SeqrlError(
            f"{folder} already holds another policy. Choose another folder, or replace it with "
            "--overwrite (overwrite=True)."
        )
    same_weights = stored and stored.get("weights_sha256") == config.weights_sha256
    if stored and same_weights and PolicyConfig(**stored) != config:
        check_not_input(folder / CONFIG, inputs)
    text = config.model_dump_json(indent=2).encode()
    write_atomically({folder / WEIGHTS: weights, folder / CONFIG: text})


def check_replaceable(folder: Path) -> None:
    """Even when asked to overwrite, we replace only our own files."""
    if (folder / CONFIG).exists() and read_own_json(folder / CONFIG) is None:
        foreign = CONFIG
    elif (folder / WEIGHTS).exists() and not any(
        read_own_json(folder / name) for name in (CONFIG, "run.json")
    ):
        foreign = WEIGHTS
    else:
        return
    raise SeqrlError(
        f"{folder / foreign} is damaged or is not seqrl's. Move it, or choose another folder."
    )

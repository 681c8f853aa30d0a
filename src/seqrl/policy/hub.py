"""Moving policy folders to and from the Hugging Face Hub. The files are the same as on disk."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqrl.errors import SeqrlError, missing_extra
from seqrl.files import user_path
from seqrl.policy.storage import CONFIG, GRAPHS, WEIGHTS

PREFIX = "hf://"


def local_folder(source: str | os.PathLike[str], files: Sequence[str]) -> Path:
    """Return a folder. For hf://USER/NAME[@REVISION] it is a cached download of just `files`."""
    if not str(source).startswith(PREFIX):
        return user_path(source).absolute()
    repository, _, revision = str(source).removeprefix(PREFIX).partition("@")
    with _client(repository) as client:
        return Path(
            client.snapshot_download(
                repository, revision=revision or None, allow_patterns=list(files)
            )
        )


def upload(folder: Path, repository: str, private: bool, overwrite: bool) -> None:
    repository = repository.removeprefix(PREFIX)
    with _client(repository) as client:
        repository = client.create_repo(repository, private=private, exist_ok=True).repo_id
        if private and not client.repo_info(repository).private:  # one that exists stays as it is
            raise SeqrlError(
                f"{PREFIX}{repository} is public. Choose another name, or publish there with "
                "--public (private=False)."
            )
        if not overwrite and {CONFIG, WEIGHTS} & set(client.list_repo_files(repository)):
            raise SeqrlError(
                f"{PREFIX}{repository} already holds a model. Choose another name, or replace it "
                "with --overwrite (overwrite=True)."
            )
        client.upload_folder(
            repo_id=repository,
            folder_path=folder,
            delete_patterns=[GRAPHS],
            commit_message="Upload a seqrl policy",
        )


@contextmanager
def _client(repository: str) -> Iterator[Any]:
    try:
        from huggingface_hub import HfApi
    except ImportError:
        raise missing_extra("The Hugging Face Hub", "hub") from None
    try:
        yield HfApi(library_name="seqrl")
    except SeqrlError:
        raise
    except Exception as error:  # its own, built-in ones, and those of its HTTP library
        raise SeqrlError(
            f"Cannot use {PREFIX}{repository}: {error} Check the name and the connection, and sign "
            "in with `hf auth login`."
        ) from None

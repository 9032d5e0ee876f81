"""Naming a checkpoint folder by its files, and finding the same files on another machine."""

import hashlib
import socket
from pathlib import Path

from tiltlab.schemas.naming import digest
from tiltlab.schemas.weights import Checkpoint

SUFFIXES = {".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".py", ".tiktoken"}
TRAINING_FILES = {"trainer_state.json", "training_args.bin"}


def files_of(folder: Path) -> list[Path]:
    found = sorted(file for file in folder.iterdir() if file.is_file())
    return [file for file in found if file.suffix in SUFFIXES and file.name not in TRAINING_FILES]


def hash_folder(folder: Path) -> str:
    hashes = []
    for path in files_of(folder):
        with path.open("rb") as file:
            hashes.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    return digest(hashes)


def check_here(checkpoint: Checkpoint) -> None:
    """Another model under the same path would otherwise have its results stored under this one's name."""
    host, folder = socket.gethostname(), Path(checkpoint.source)
    if checkpoint.local and not folder.is_dir():
        raise FileNotFoundError(f"the folder {folder} is missing on the worker {host}")
    if checkpoint.local and checkpoint.host != host and hash_folder(folder) != checkpoint.revision:
        raise ValueError(
            f"the folder {folder} holds other files on the worker {host} than on {checkpoint.host}"
        )

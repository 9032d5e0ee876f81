"""Where a model's files are: in a folder, or at a commit on the hub."""

import difflib
from pathlib import Path

from tiltlab.actors.description import is_not_found
from tiltlab.platform.editor import Remember
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.paths import at_home

GGUF = (
    "is in llama.cpp's format GGUF, which tiltlab cannot load. Give the model that it was made from, or serve it "
    "with llama-server and give that `endpoint`."
)


class NotOnTheHub(FileNotFoundError):
    """The hub answered, so the connection is not at fault."""


def folder_or_commit(
    source: str, revision: str | None, marker: str, beside: Path, remember: Remember
) -> Path | str:
    """`marker` is a file that it must have, and a relative path starts `beside`."""
    folder = (beside / at_home(source)).resolve()
    if folder.is_dir():
        if marker == "config.json" and (folder / "adapter_config.json").is_file():
            raise InputError(f"{folder} is an adapter. Give its base model as `id`, and it as `adapter`.")
        if any(folder.glob("*.gguf")) and not any(
            any(folder.glob(kind)) for kind in ("*.safetensors", "*.bin")
        ):
            raise InputError(f"{folder} {GGUF}")
        if not (folder / marker).is_file():
            raise InputError(f"{folder} has no {marker}.")
        if revision:
            raise InputError(f"{folder} is a folder, and only the hub has a `revision`.")
        return folder
    if source.lower().partition(":")[0].endswith("gguf"):
        raise InputError(f"{source} {GGUF}")
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give the folder that holds the model.")
    if source.startswith((".", "/", "~")) or source.count("/") > 1:
        raise InputError(f"there is no folder {folder}.{_nearest(folder)}")
    try:
        return remember(("hub", source, revision), lambda: _commit(source, revision, marker))
    except (OSError, ValueError) as error:
        if _is_meant_as_a_folder(source, folder, error) and not revision:
            raise InputError(
                f"there is no folder {folder}, and the hub gave no model of that name.{_nearest(folder)}"
            ) from None
        raise


def _nearest(folder: Path) -> str:
    others = [path.name for path in folder.parent.glob("*/") if any(path.glob("*config.json"))]
    nearest = difflib.get_close_matches(folder.name, others, n=1, cutoff=0.7)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def _is_meant_as_a_folder(source: str, folder: Path, error: Exception) -> bool:
    """A hub id begins with its owner, who is seldom a folder here too. A few old ids have no owner."""
    from huggingface_hub.errors import HFValidationError

    if "/" in source:
        return folder.parent.is_dir() or isinstance(error, HFValidationError)
    return isinstance(error, NotOnTheHub | HFValidationError) or bool(_nearest(folder))


def _commit(repository: str, revision: str | None, marker: str) -> str:
    """The hub's cache keeps each file in a folder that is named by its commit. This also works offline."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, marker, revision=revision)).parent.name
    except errors.GatedRepoError:
        raise PermissionError(
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, and log in with "
            "`hf auth login`"
        ) from None
    except Exception as error:
        if not (isinstance(error, errors.RepositoryNotFoundError) or is_not_found(error)):
            raise
    if revision:
        _commit(repository, None, marker)
        raise NotOnTheHub(f"{repository} has no revision '{revision}' that holds a {marker}")
    raise NotOnTheHub(
        f"the hub has no {repository} with a {marker}. Check its spelling or, if it is private, log in with `hf auth login`"
    )

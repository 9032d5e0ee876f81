"""From a model as it is typed to its entry in an experiment. What cannot work is refused here, before anything starts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tiltlab.actors import description
from tiltlab.platform.models.lookups import Resolutions
from tiltlab.platform.models.sources import NotOnTheHub, folder_or_commit
from tiltlab.platform.store.store import Store
from tiltlab.schemas.errors import InputError, describe
from tiltlab.schemas.paths import at_home
from tiltlab.schemas.weights import Checkpoint

Entry = dict[str, Any]
Given = str | Path | Mapping[str, Any]
ADAPTER = "adapter_config.json"


def entries_for(models: Sequence[Given], keys: Mapping[str, Any], store: Store) -> list[Entry]:
    """`keys` are for all of them. A model with a chat template is asked in it."""
    known = Resolutions()
    if store.path.exists():
        with store.reading() as connection:
            known.read_store(connection)
    entries = []
    for model in models:
        entry = {**keys, **model} if isinstance(model, Mapping) else {"id": str(model), **keys}
        if entry.get("id") and not entry.get("endpoint"):
            try:
                entry = _looked_up(entry, known)
            except (InputError, NotOnTheHub, PermissionError) as error:
                raise InputError(f"'{entry['id']}' cannot be loaded: {str(error).rstrip('.')}.") from None
            except (OSError, ValueError) as error:
                raise InputError(
                    f"'{entry['id']}' is no folder here, and the hub did not give it. Check its spelling, your "
                    f"connection and, if it is gated or private, `hf auth login`. ({describe(error)[:200]})"
                ) from None
        entries += [] if entry in entries else [entry]
    return entries


def _looked_up(entry: Entry, known: Resolutions) -> Entry:
    def find(source: str, revision: str | None = None, marker: str = "config.json") -> Checkpoint:
        found = folder_or_commit(source, revision, marker, Path.cwd(), known.remember)
        return Checkpoint(source, found) if isinstance(found, str) else Checkpoint(str(found), "", "here")

    source = str(entry["id"])
    entry = {"name": source} | entry
    if (at_home(source) / ADAPTER).is_file():
        if not (base := description.adapters_base(adapter := find(source, marker=ADAPTER))):
            raise InputError(f"it is an adapter, and its {ADAPTER} has no `base_model_name_or_path`")
        entry["adapter"], source = adapter.source, base
    try:
        checkpoint = find(source, entry.get("revision"))
    except InputError as error:
        raise InputError(f"its base model is not found: {error}") if "adapter" in entry else error from None
    chats = {"chat": True} if description.chat_template(checkpoint) else {}
    return {"id": checkpoint.source} | chats | {key: value for key, value in entry.items() if key != "id"}

"""Finds a checkpoint, on the hub or in a directory, without importing torch."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError

from sayso.errors import Refused
from sayso.files import read_json

ADAPTER_CONFIG = "adapter_config.json"


class Checkpoint(NamedTuple):
    source: str  # what to give to `from_pretrained`
    revision: str  # the hub's commit, or a digest of a directory's file sizes and times
    base_model: str | None = None  # for a PEFT adapter that holds no model of its own


def locate_checkpoint(model: str, revision: str | None = None) -> Checkpoint:
    directory = Path(model).expanduser()
    if directory.is_dir():
        configs = [path for name in ("config.json", ADAPTER_CONFIG) if (path := directory / name).is_file()]
        if not configs:
            raise Refused(f"the directory {model} has no config.json or {ADAPTER_CONFIG}", field="model")
        files = sorted(
            (f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in directory.iterdir() if f.is_file()
        )
        digest = hashlib.sha256(repr(files).encode()).hexdigest()[:16]
        return Checkpoint(str(directory), digest, _read_base_model(configs[0]))
    try:
        config = _download_config(model, revision)
    except GatedRepoError:
        cause = "it is gated: accept its terms and set HF_TOKEN"
    except LocalEntryNotFoundError:
        cause = "it is no directory, it is not in the local cache, and the hub does not serve it"
    except Exception as error:  # the hub's client raises many types for a name that it cannot find
        cause = f"it is no directory, and the hub has no such model ({type(error).__name__})"
    else:
        return Checkpoint(model, config.parent.name, _read_base_model(config))
    raise Refused(f"cannot load {model}: {cause}", field="model")


def _download_config(model: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(model, "config.json", revision=revision))
    except EntryNotFoundError:
        return Path(hf_hub_download(model, ADAPTER_CONFIG, revision=revision))


def _read_base_model(config: Path) -> str | None:
    if config.name != ADAPTER_CONFIG:
        return None
    if not (base_model := read_json(config).get("base_model_name_or_path")):
        raise Refused(f"{config} names no base_model_name_or_path", field="model")
    return str(base_model)


@contextmanager
def convert_load_errors(model: str) -> Iterator[None]:
    """Turns what transformers raises for a checkpoint that it cannot load into one line.

    Its load report stays unprinted: the callers refuse a checkpoint that lacks weights.
    """
    from transformers.utils import logging

    logging.disable_progress_bar()
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except ModuleNotFoundError:
        raise  # `require_extra` names the install command
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        raise Refused(f"cannot load {model}: {str(error).strip().splitlines()[0]}", field="model") from error
    finally:
        logging.set_verbosity(verbosity)


def check_complete(missing_keys: Iterable[str]) -> None:
    """transformers fills missing weights with random numbers."""
    if missing := sorted(missing_keys):
        raise ValueError(f"it lacks {len(missing)} of the model's weights, such as {missing[0]}")

"""Which files a model's name stands for: its base weights, any adapter, and their revisions."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import xxhash
from transformers.utils.hub import cached_file, extract_commit_hash

ADAPTER_CONFIG = "adapter_config.json"


class Repository(NamedTuple):
    """A hub name with a branch, tag or commit, or else a folder's full path."""

    name: str
    revision: str | None = None

    @classmethod
    def named(cls, name: str, revision: str | None = None) -> "Repository":
        folder = Path(name).expanduser()
        if not folder.is_dir():
            return cls(name, revision)
        if revision:
            raise ValueError("a folder has no revisions, so leave out --revision")
        # In full: from another folder, models/mine would be taken for somebody's model on the hub.
        return cls(str(folder.resolve()))

    def file(self, name: str) -> str | None:
        """Where a file is on this machine, once fetched; None if there is no such file."""
        if Path(self.name).is_dir():
            path = Path(self.name, name)
            return str(path) if path.is_file() else None
        return cached_file(
            self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
        )

    def fingerprint(self) -> str:
        """The hub's commit, or a hash of a folder's files."""
        if not Path(self.name).is_dir():
            if self.revision and re.fullmatch("[0-9a-f]{40}", self.revision):
                return self.revision
            found = self.file("config.json") or self.file(ADAPTER_CONFIG)
            return extract_commit_hash(found, None) or self.revision or "unknown"
        digest = xxhash.xxh3_128()
        for path in sorted(filter(Path.is_file, Path(self.name).iterdir())):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return f"xxh128:{digest.hexdigest()}"


def base_and_adapter(
    named: Repository, adapter: Repository | None
) -> tuple[Repository, Repository | None]:
    """The base weights and the adapter, where `named` may be an adapter, or hold both."""
    if not (config := named.file(ADAPTER_CONFIG)):
        if adapter and not adapter.file(ADAPTER_CONFIG):
            raise ValueError(f"the adapter {adapter.name} has no {ADAPTER_CONFIG}")
        return named, adapter
    if adapter and adapter.name != named.name:
        raise ValueError("it has an adapter of its own, so leave out --adapter")
    if Path(named.name, "config.json").is_file():
        return named, named
    about = json.loads(Path(config).read_bytes())
    if not isinstance(about, dict) or not isinstance(about.get("base_model_name_or_path"), str):
        raise ValueError("its adapter names no base model, so give that and --adapter")
    return Repository.named(about["base_model_name_or_path"], about.get("revision")), named


@contextmanager
def without_adapter(folder: Repository) -> Iterator[str]:
    """A folder of links to the base weights. Given both, transformers reports on the adapter's
    weights alone, and fills those that the base lacks with random numbers."""
    with TemporaryDirectory() as links:
        for path in Path(folder.name).iterdir():
            if path.name != ADAPTER_CONFIG:
                Path(links, path.name).symlink_to(path)
        yield links

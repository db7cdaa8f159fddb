"""What a run is: the settings that it reads, and the content of its data and plug-in code.

Resuming, reusing, grouping and pairing all go by it. It holds no absolute path.
"""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from fl_ris.errors import InputError, is_users
from fl_ris.runs.definitions import definition
from fl_ris.settings import Settings, plugins
from fl_ris.settings.groups import COMPUTING, NAMED, SHOWN_ONLY
from fl_ris.settings.names import Name, chain, short_name
from fl_ris.settings.siblings import code_files
from fl_ris.system.tables import is_number

FREE_SETTINGS = COMPUTING | {"rounds"}  # what a resumed run may change
DATA = "task: its data"  # the key of the examples' checksum
_LARGE_BYTES = 10**7


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]
    contents: dict[str, str]  # checksums, by a key such as "scheme: blend.py"

    @classmethod
    def of(
        cls, values: Mapping[str, Any], contents: Mapping[str, str], unread: Collection[str] = ()
    ) -> "Identity":
        """A setting that `values` lacks is None. A run's length is no part of it."""
        names = [
            n for n in Settings.model_fields if n not in {*FREE_SETTINGS, *SHOWN_ONLY, *unread}
        ]
        settings = {name: values.get(name) for name in names}
        settings |= {kind: _plain(kind, values[kind]) for kind in NAMED if settings.get(kind)}
        return cls(settings, dict(contents))

    def differences(self, other: "Identity") -> list[str]:
        """The settings and the keys of `contents` that both know, and in which they differ."""
        return [
            name
            for mine, theirs in ((self.settings, other.settings), (self.contents, other.contents))
            for name in mine
            if name in theirs and mine[name] != theirs[name]
        ]

    def check_that_it_is_still(self, now: "Identity", folder: Path) -> None:
        """Refuse to add to results that something else has made. A client may have been mended."""
        if changed := [name for name in self.differences(now) if not name.startswith("client: ")]:
            raise InputError(
                f"{', '.join(map(described, changed))} changed since the results in {folder} were "
                "made; undo the change, or start anew in another folder"
            )


def _plain(kind: str, text: str) -> str:
    """A name without its folders, and with one spelling of its options. A task's may be text."""
    if kind == "task":
        return short_name(text)

    def spelt(name: Name) -> str:
        options = (
            (k.replace("-", "_"), f"{float(v):.15g}" if is_number(v) else v)
            for k, v in name.options
        )
        return str(replace(name, options=tuple(sorted(options))))

    return "+".join(spelt(Name.parse(part)) for part in chain(short_name(text)))


def described(difference: str) -> str:
    if difference == DATA:
        return "the task's data"
    kind, _, source = difference.partition(": ")
    if not source:  # a setting
        return kind
    return f"the {kind}'s {'file' if '.' in source else 'class'} {source}"


def identity_of(settings: Settings, with_data: bool, unread: Collection[str] = ()) -> Identity:
    """With the files as they are now. The task's data takes torch and some time to read."""
    contents = _file_checksums(settings)
    if with_data:
        from fl_ris.tasks.base import Task, data_checksum

        task = plugins.build("task", settings.task, Task)
        with plugins.blame(f"the task {short_name(settings.task)}"):
            contents |= {DATA: data} if (data := data_checksum(task, settings)) else {}
    return Identity.of(settings.values(), contents, unread)


def _file_checksums(settings: Settings) -> dict[str, str]:
    """Checksums of the files that the settings name, and of the modules beside a plug-in."""
    contents: dict[str, str] = {}
    for key, content in _contents(settings):
        own = (
            hashlib.sha256(content).hexdigest()
            if isinstance(content, bytes)
            else file_checksum(content)
        )
        contents[key] = own if contents.get(key, own) == own else f"{contents[key]}+{own}"
    return contents


def users_code(settings: Settings) -> bytes:
    """All the text of the plug-ins."""
    texts = (content for _, content in _contents(settings))
    return b"\n".join(t if isinstance(t, bytes) else t.read_bytes() for t in texts if _is_code(t))


def _is_code(content: Path | bytes) -> bool:
    return isinstance(content, bytes) or content.suffix == ".py"


def _contents(settings: Settings) -> Iterator[tuple[str, Path | bytes]]:
    for kind in NAMED:
        for text in chain(getattr(settings, kind) or ""):
            name, main = Name.parse(text), None
            if name.is_file:
                main = Path(name.source)
            elif name.source == "__main__":
                yield f"{kind}: {name.attribute}", definition(plugins.find(kind, text))
            elif name.attribute and kind != "client":  # a client's module may be on the nodes only
                plugins.find(kind, text)
                main = plugins.source_file(text)
            if main and main.is_file() and (name.is_file or is_users(str(main))):
                for file in code_files(main) if main.suffix == ".py" else [main]:
                    yield f"{kind}: {Path(os.path.relpath(file, main.parent)).as_posix()}", file


def file_checksum(path: Path) -> str:
    status = path.stat()
    read = _read_checksum if status.st_size > _LARGE_BYTES else _read_checksum.__wrapped__
    return read(path, status.st_size, status.st_ctime_ns)


@lru_cache
def _read_checksum(path: Path, size: int, changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""What a model was loaded from, which pickles and tools need again."""

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from nervure import _native
from nervure._errors import FileError
from nervure._options import Options

StrPath: TypeAlias = str | os.PathLike[str]
PathOrBytes: TypeAlias = StrPath | bytes | bytearray | memoryview

KEPT_BYTES = 64 << 20
"""Files up to this size in all are kept in memory, since a trainer may soon overwrite them."""


class Files(NamedTuple):
    model: bytes
    external: dict[str, bytes]
    """The files that hold its weights, by their paths from its folder."""


Source: TypeAlias = Callable[[], Files] | _native.Graph


def files_of(source: Source) -> Files:
    return Files(source.to_bytes(False), {}) if isinstance(source, _native.Graph) else source()


def graph_of(source: Source, options: Options) -> _native.Graph:
    if isinstance(source, _native.Graph):
        return source
    files = source()
    return _native.Graph.read_bytes(files.model, list(files.external.items()), options)


class Stamp(NamedTuple):
    size: int
    modified: int
    inode: int


def load_files(files: Files, options: Options) -> tuple[_native.Model, Source]:
    engine = _native.Model.load_bytes(files.model, list(files.external.items()), options)
    return engine, lambda: files


def load_path(given: StrPath, options: Options) -> tuple[_native.Model, Source]:
    path = Path(given).absolute()
    stamps = {path: _stamp(path)}
    engine = _native.Model.load(given, options)
    stamps |= {file: _stamp(file) for file in engine.data_files()}

    def read() -> Files:
        return _read(path, stamps)

    if sum(stamp.size for stamp in stamps.values() if stamp) > KEPT_BYTES:
        return engine, read
    try:
        files = read()
    except FileError:
        # The model is fine, so only what needs its files should fail.
        return engine, read
    return engine, lambda: files


def _stamp(path: Path) -> Stamp | None:
    """It is `None` for anything that can't be read twice, such as a pipe."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino) if is_file else None


def _read(path: Path, stamps: dict[Path, Stamp | None]) -> Files:
    def contents(file: Path) -> bytes:
        if stamps[file] is None:
            raise FileError(f"the model's file `{file}` can't be read a second time")
        try:
            data = file.read_bytes()
        except OSError as error:
            raise FileError(f"the model's file can't be read again: {error}") from error
        if _stamp(file) != stamps[file]:
            raise FileError(f"the model's file `{file}` has changed since it was loaded")
        return data

    model = contents(path)
    # Only the files that the engine accepted are read, whatever else the model names.
    accepted = {file.resolve(): file for file in stamps}
    names = _native.external_files(model) if len(stamps) > 1 else []
    found = {name: accepted.get((path.parent / name).resolve()) for name in names}
    return Files(model, {name: contents(file) for name, file in found.items() if file})

"""Paths in object stores, through `pyarrow.fs`."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from distgnn.errors import UserError

SCHEMES = ("s3", "gs")


class Status(NamedTuple):
    st_size: int


@dataclass(frozen=True, order=True)
class ObjectPath:
    """As much of `Path` as stores and runs need. A folder is a prefix, and a write is atomic.

    Attributes:
        key: starts with the bucket.
        settings: the URL's query, such as `?region=eu-west-1`, or empty.
    """

    scheme: str
    key: str
    settings: str = ""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}{self.settings}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0] or self.key)

    @property
    def _system(self) -> Any:
        return _filesystem(f"{self.scheme}://{self.key.partition('/')[0]}{self.settings}")

    def absolute(self) -> Self:
        return self

    def exists(self) -> bool:
        return self._system.get_file_info(self.key).type.name != "NotFound"

    def is_file(self) -> bool:
        return self._system.get_file_info(self.key).is_file

    def is_dir(self) -> bool:
        return self._system.get_file_info(self.key).type.name == "Directory"

    def stat(self) -> Status:
        return Status(self._system.get_file_info(self.key).size)

    def iterdir(self) -> Iterator[Self]:
        from pyarrow.fs import FileSelector

        found = self._system.get_file_info(FileSelector(self.key, allow_not_found=True))
        return (self / entry.base_name for entry in found)

    def read_bytes(self) -> bytes:
        with self._system.open_input_stream(self.key, compression=None) as stream:
            try:
                return stream.read()
            except OSError:
                # Arrow asks for the size first, and has no clear error if the object then goes.
                if not self.exists():
                    raise FileNotFoundError(str(self)) from None
                raise

    def write_bytes(self, data: bytes) -> None:
        with self._system.open_output_stream(self.key, compression=None) as stream:
            stream.write(data)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self._system.delete_file(self.key)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def download(self, path: Path) -> None:
        from pyarrow.fs import copy_files

        copy_files(self.key, str(path), source_filesystem=self._system, chunk_size=1 << 24)

    def upload(self, path: Path) -> None:
        from pyarrow.fs import copy_files

        copy_files(str(path), self.key, destination_filesystem=self._system)


Place = Path | ObjectPath


def locate(location: str | Place) -> Place:
    """A path on disk, or an `s3://` or `gs://` URL."""
    if not isinstance(location, str) or "://" not in location:
        return location if isinstance(location, ObjectPath) else Path(location)
    scheme, _, rest = location.partition("://")
    key, mark, settings = rest.partition("?")
    if scheme.lower() not in SCHEMES:
        raise UserError(f"{scheme}:// is not supported. Give a path, or an s3:// or gs:// URL.")
    # The URL is printed, and saved in runs. A secret may hold a slash, so all of it is searched.
    if "@" in key and (":" in key.partition("/")[0] or "@" in key.partition("/")[0]):
        raise UserError("Keep credentials out of the URL. Set them in the environment instead.")
    parts = [part for part in key.split("/") if part]
    if not parts:
        raise UserError(f"{location} names no bucket. Write {scheme}://BUCKET/FOLDER.")
    return ObjectPath(scheme.lower(), "/".join(parts), mark + settings)


@functools.cache
def _filesystem(url: str) -> Any:
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri(url)[0]
    except ValueError as error:
        raise UserError(f"{url} cannot be opened: {error}") from None

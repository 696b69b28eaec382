"""Files to the board by content hash, and a job's files back."""

import hashlib
import io
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from ranon.board.client import Agent
from ranon.board.link import Link
from ranon.files.digests import file_sha256
from ranon.records.errors import LabError
from ranon.records.job import Archive, Blob
from ranon_agent import wire

Content = Path | bytes | Blob | Archive
_CHUNK_BYTES = 256 * 1024


def _identify(path: str, content: Content) -> wire.JobFile:
    if isinstance(content, Blob):
        return wire.JobFile(path=path, sha256=content.sha256, size=content.size)
    if isinstance(content, bytes):
        return wire.JobFile(path=path, sha256=hashlib.sha256(content).hexdigest(), size=len(content))
    unpack, file = (True, content.path) if isinstance(content, Archive) else (False, content)
    return wire.JobFile(path=path, sha256=file_sha256(file), size=file.stat().st_size, unpack=unpack)


def _chunks(blob: wire.Blob, content: Path | bytes | Archive) -> Iterator[wire.BlobChunk]:
    source = content.path if isinstance(content, Archive) else content
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        file.seek(blob.offset)
        # At least one, since an empty file is a blob too.
        for start in range(blob.offset, max(blob.size, blob.offset + 1), _CHUNK_BYTES):
            size = min(_CHUNK_BYTES, blob.size - start)
            data = file.read(size)
            if len(data) < size:
                raise LabError(f"{source!s} changed while it was being sent.", "Run again.")
            yield wire.BlobChunk(blob=blob, data=data)


def send_files(agent: Agent, token: str, files: Mapping[str, Content]) -> list[wire.JobFile]:
    """Sends what the board lacks. A cut upload goes on from where it stopped."""
    named = [_identify(path, content) for path, content in files.items()]
    wanted = {file.sha256: file for file in named}
    trouble: list[Exception] = []

    def stream(missing: list[wire.Blob]) -> Iterator[wire.BlobChunk]:
        done, total = 0, sum(blob.size - blob.offset for blob in missing)
        try:
            for blob in missing:
                path = wanted[blob.sha256].path
                content = files[path]
                if isinstance(content, Blob):
                    raise LabError(f"{path} is no longer on {agent.name}.", "Run again to make it anew.")
                for chunk in _chunks(blob, content):
                    agent.observer.progress(f"Sending {PurePosixPath(path).name}", done, total)
                    yield chunk
                    done += len(chunk.data)
                    agent.sent_bytes += len(chunk.data)
        except (OSError, LabError) as error:
            trouble.append(error)  # gRPC reads this in a thread of its own, and would swallow the error.

    def send(link: Link) -> None:
        blobs = [wire.Blob(sha256=file.sha256, size=file.size) for file in wanted.values()]
        if missing := list(link["FindMissing"](wire.BlobList(token=token, blobs=blobs)).blobs):
            link["Upload"](stream(missing))

    if named:
        agent.call(send)
    if trouble:
        raise trouble[0]
    return named


def fetch_files(agent: Agent, job_id: str, folder: Path) -> None:
    def fetch(link: Link) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for chunk in link["Fetch"](wire.JobRef(id=job_id)):
            name = PurePosixPath(chunk.path)
            if name.is_absolute() or ".." in name.parts or not name.parts:
                raise LabError(
                    f"{agent.name} sent a file named {chunk.path!r}, which leads out of the run's folder."
                )
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab") as file:
                file.write(chunk.data)

    agent.call(fetch)

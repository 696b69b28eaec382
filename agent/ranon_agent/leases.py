"""One holder at a time for each resource, across hosts, agent versions and Unix users.

The lock itself is a flock on a file that every user can open. A job inherits it, so the resource stays
taken while the job runs, whatever becomes of the lease, the link or the agent.
"""

import asyncio
import contextlib
import fcntl
import os
import re
import stat
import uuid
from typing import Awaitable, Callable, Dict, List, Optional, Set

from ranon_agent.errors import Refusal

_POLL_S = 0.1
_HOLDER_BYTES = 400


def _open_lock(resource: str) -> int:
    folder = os.environ.get("RANON_LOCK_DIR") or ("/tmp" if os.path.isdir("/tmp") else "/data/local/tmp")
    path = os.path.join(folder, "ranon-{}.lock".format(re.sub(r"[^\w.-]", "_", resource)))
    with contextlib.suppress(FileExistsError):
        created = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        os.fchmod(created, 0o666)
        return created
    # Without O_CREAT, which a sticky folder forbids on another user's file.
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    status = os.lstat(path)
    is_ours = stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and os.access(path, os.W_OK)
    return os.open(path, flags | (os.O_RDWR if is_ours else os.O_RDONLY))


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Lease:
    def __init__(self, descriptor: int, ttl_s: float) -> None:
        self.token = uuid.uuid4().hex
        self.descriptor = descriptor
        self.ttl_s = ttl_s
        self.pinned: Set[str] = set()  # Blobs that its next job needs.
        self.expiry: Optional[asyncio.TimerHandle] = None


class Leases:
    def __init__(self) -> None:
        self.held: Dict[str, Lease] = {}
        self._queues: Dict[str, List[int]] = {}

    async def acquire(
        self, resource: str, holder: str, ttl_s: float, tell: Callable[[str], Awaitable[None]]
    ) -> str:
        descriptor = _open_lock(resource)
        queue = self._queues.setdefault(resource, [])
        queue.append(descriptor)
        told = None
        try:
            while queue[0] != descriptor or not _try_lock(descriptor):
                held_by = os.pread(descriptor, _HOLDER_BYTES, 0).decode(errors="replace") or "another user"
                if held_by != told:
                    await tell(held_by)
                    told = held_by
                await asyncio.sleep(_POLL_S)
        except BaseException:
            os.close(descriptor)
            raise
        finally:
            queue.remove(descriptor)
        with contextlib.suppress(OSError):  # The name is a courtesy; the lock holds without it.
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, holder.encode()[:_HOLDER_BYTES], 0)
        lease = Lease(descriptor, ttl_s)
        self.held[lease.token] = lease
        return self.renew(lease.token).token

    def renew(self, token: str) -> Lease:
        lease = self.held.get(token)
        if lease is None:
            raise Refusal("PERMISSION_DENIED", "this host's lease has expired")
        if lease.expiry:
            lease.expiry.cancel()
        lease.expiry = asyncio.get_event_loop().call_later(lease.ttl_s, self.release, token)
        return lease

    def release(self, token: str) -> None:
        lease = self.held.pop(token, None)
        if lease:
            os.close(lease.descriptor)

    def pinned(self) -> Set[str]:
        return {sha256 for lease in self.held.values() for sha256 in lease.pinned}

"""From an address to its transport."""

from ranon.records.errors import UsageError
from ranon.records.observer import Observer
from ranon.transports.address import check_address
from ranon.transports.base import Transport


def open_transport(address: str, via: str | None, observer: Observer) -> Transport:
    """Not yet connected. `via` is the jump host for ssh, and the adb server's machine for adb."""
    check_address(address)
    if address == "local":
        if via:
            raise UsageError("--via does not apply to the local board.", f"To run there, use --on {via}.")
        from ranon.transports.local import LocalTransport

        return LocalTransport()
    raise UsageError(f"{address} cannot be reached by this build.")

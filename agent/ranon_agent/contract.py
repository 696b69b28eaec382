"""The service's calls, read from the descriptor, so that neither side lists them by hand."""

from typing import Any, List, NamedTuple

from google.protobuf import descriptor_pb2

from ranon_agent import wire


class Call(NamedTuple):
    name: str
    path: str
    request: Any
    reply: Any
    streams_requests: bool
    streams_replies: bool


def calls() -> List[Call]:
    source = descriptor_pb2.FileDescriptorProto.FromString(wire.DESCRIPTOR.serialized_pb)
    service = source.service[0]
    return [
        Call(
            method.name,
            f"/{source.package}.{service.name}/{method.name}",
            getattr(wire, method.input_type.rpartition(".")[2]),
            getattr(wire, method.output_type.rpartition(".")[2]),
            method.client_streaming,
            method.server_streaming,
        )
        for method in service.method
    ]

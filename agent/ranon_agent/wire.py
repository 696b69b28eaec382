"""The messages of protos/ranon/v1/agent.proto, for the agent and the host alike.

They are built from the descriptor because no protoc writes Python that loads both on the agent's
protobuf 3.19, the last for Python 3.6, and on a current one. wire.pyi gives their types.
"""

import os

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_pool = descriptor_pool.DescriptorPool()
with open(os.path.join(os.path.dirname(__file__), "wire.desc"), "rb") as _file:
    _source = descriptor_pb2.FileDescriptorSet.FromString(_file.read()).file[0]
_pool.AddSerializedFile(_source.SerializeToString())
_make = (
    getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(_pool).GetPrototype
)

DESCRIPTOR = _pool.FindFileByName(_source.name)
globals().update({name: _make(message) for name, message in DESCRIPTOR.message_types_by_name.items()})

"""XIR, for .xmodel files that are JSON."""

import json
import os
import sys
import weakref
from pathlib import Path


def fatal(source, message):
    """glog's way: no exception, only a line and the end of the process."""
    print(
        f"F0102 03:04:05.060708  4711 {source}] {message}\n*** Check failure stack trace: ***",
        file=sys.stderr,
    )
    sys.stderr.flush()
    os.abort()


class Attributes:
    def __init__(self, attributes):
        self.attributes = attributes

    def has_attr(self, name):
        return name in self.attributes

    def get_attr(self, name):
        if name not in self.attributes:
            fatal("attrs_imp.cpp:46", f"Attrs doesn't contain attribute {name}")
        return self.attributes[name]

    def get_name(self):
        return self.attributes["name"]


class Op(Attributes):
    def get_type(self):
        return self.attributes["type"]


class Tensor(Attributes):
    def __init__(self, name, dims, **attributes):
        super().__init__(attributes)
        self.name, self.dims = name, dims


class Subgraph(Attributes):
    def __init__(self, graph, attributes, children=()):
        super().__init__(attributes)
        self._graph, self._children, self.is_leaf = weakref.ref(graph), children, not children

    @property
    def net(self):
        if self._graph() is None:
            fatal("subgraph_imp.cpp:1", "the graph was freed")
        return self._graph().net

    def toposort_child_subgraph(self):
        if self.is_leaf:
            fatal("subgraph_imp.cpp:2", "a leaf has no children")
        return [
            Subgraph(self._graph(), one | {"name": f"subgraph_{one['ops'][0]['name']}"})
            for one in self._children
        ]

    def get_ops(self):
        return {Op(op) for op in self.attributes["ops"]}


class Graph:
    @staticmethod
    def deserialize(path):
        graph = Graph()
        try:
            graph.net = json.loads(Path(path).read_bytes().partition(b"\0")[2])
        except ValueError:
            fatal(
                "serialize_v2.cpp:712",
                f"[UNILOG][FATAL][XIR_READ_PB_FAILURE][failed to read pb file] file = {path}",
            )
        return graph

    def get_root_subgraph(self):
        return Subgraph(self, {"name": "root"}, self.net.get("subgraphs", ()))

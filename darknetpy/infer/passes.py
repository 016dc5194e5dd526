"""Rewrites of a graph that give the same outputs for less work, on any device."""

from __future__ import annotations

from dataclasses import replace

from darknetpy.infer.graph import Add, Concat, Convolution, Graph, MaxPool, Node


def optimise(graph: Graph) -> Graph:
    for rewrite in (drop_unused, drop_identities, fuse_shortcuts, chain_pools):
        graph = rewrite(graph)
    return graph


def drop_identities(graph: Graph) -> Graph:
    """Remove dropouts, and routes to one whole layer."""
    same: dict[int, int] = {}
    nodes = []
    for node in graph.nodes:
        sources = tuple(same.get(source, source) for source in node.sources)
        if isinstance(node, Concat) and node.parts == (range(node.layer.inputs[0].channels),):
            same[node.result] = sources[0]
        else:
            nodes.append(replace(node, sources=sources))
    return graph._replace(nodes=tuple(nodes), outputs=tuple(same.get(i, i) for i in graph.outputs))


def drop_unused(graph: Graph) -> Graph:
    """Remove the nodes that no output needs, and those whose results are given as inputs."""
    needed = set(graph.outputs).difference(graph.inputs)
    for node in reversed(graph.nodes):
        if node.result in needed:
            needed.update(source for source in node.sources if source not in graph.inputs)
    return graph._replace(nodes=tuple(node for node in graph.nodes if node.result in needed))


def fuse_shortcuts(graph: Graph) -> Graph:
    """Move each sum into the convolution before it, if nothing else reads that."""
    readers = graph.readers()
    nodes: list[Node] = []
    for node in graph.nodes:
        last = nodes[-1] if nodes else None
        if (
            isinstance(node, Add)
            and isinstance(last, Convolution)
            and last.result == node.sources[0]
            and readers[last.result] == len(last.sources) == 1
        ):
            sources = (*last.sources, node.sources[1])
            nodes[-1] = replace(last, sources=sources, result=node.result, after=node.activation)
        else:
            nodes.append(node)
    return graph._replace(nodes=tuple(nodes))


def chain_pools(graph: Graph) -> Graph:
    """SPP's pools of 5, 9 and 13 become three of 5, each reading the one before."""
    widest: dict[int, MaxPool] = {}  # by source
    nodes = []
    for node in graph.nodes:
        if isinstance(node, MaxPool) and _is_centred(node):
            before = widest.get(node.sources[0])
            if before is None or before.size < node.size:
                widest[node.sources[0]] = node
            if before and before.size < node.size:
                reach = node.size - before.size
                node = replace(node, sources=(before.result,), size=reach + 1, padding=reach)
        nodes.append(node)
    return graph._replace(nodes=tuple(nodes))


def _is_centred(pool: MaxPool) -> bool:
    return pool.stride == (1, 1) and pool.size % 2 == 1 and pool.padding == pool.size - 1

"""The skeleton graph."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from operator import attrgetter
from typing import Any

import networkx as nx
import torch
from torch import Tensor

from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.layout.joint_names import match_joint_names
from pyg_skeleton.layout.partition import compute_partitions
from pyg_skeleton.limits import check_limit

Joint = str | int


class Layout:
    """A skeleton: the single source of graphs, partitions, bone directions and mirroring.

    Args:
        name: The layout's name in the registry and in messages.
        joints: The joints' names, in the order of the data.
        bones: Pairs of joints, by name or zero-based index, in either direction. They are stored
            directed away from the root, or by ascending index at equal depth. (default: ``()``)
        root: One joint, or one per connected component. (default: each component's graph center)
        mirror: ``(left, right)`` pairs. (default: joints whose names differ only in the words
            "left" and "right")
    """

    def __init__(
        self,
        name: str,
        joints: Sequence[str],
        bones: Iterable[Sequence[Joint]] = (),
        root: Joint | Sequence[Joint] | None = None,
        mirror: Iterable[Sequence[Joint]] | None = None,
    ) -> None:
        self.name = name
        with add_error_context(f"layout {name!r}"):
            self.joints = _validate_joint_names(joints)
            pairs = self._resolve_pairs("bone", bones)
            graph = nx.empty_graph(self.num_joints)
            graph.add_edges_from(pairs)
            self.roots = self._resolve_roots(graph, root)
            self.mirror = self._resolve_mirror(mirror)
        hops = nx.multi_source_dijkstra_path_length(graph, set(self.roots))
        self.depth: tuple[int, ...] = tuple(hops[joint] for joint in graph)
        self.bones = tuple((a, b) if (hops[a], a) < (hops[b], b) else (b, a) for a, b in pairs)
        self._edge_index = torch.tensor(self.bones, dtype=torch.long).view(-1, 2).t().contiguous()

    @property
    def num_joints(self) -> int:
        return len(self.joints)

    @property
    def num_bones(self) -> int:
        return len(self.bones)

    @property
    def edge_index(self) -> Tensor:
        """The bones as ``[2, E]``, directed away from the root."""
        return self._edge_index.clone()

    @property
    def mirror_order(self) -> list[int]:
        """The permutation that swaps left and right joints."""
        counterparts = dict(self.mirror) | {right: left for left, right in self.mirror}
        return [counterparts.get(joint, joint) for joint in range(self.num_joints)]

    def index(self, joint: Joint) -> int:
        """The index of a joint given by name or index."""
        if isinstance(joint, Tensor):
            joint = joint.item()
        if isinstance(joint, Integral):
            if not 0 <= joint < self.num_joints:
                raise InputError(
                    f"joint index {joint} is out of range for {self.num_joints} joints"
                )
            return int(joint)
        if joint in self.joints:
            return self.joints.index(joint)
        candidates = [i for i, name in enumerate(self.joints) if name.lower() == str(joint).lower()]
        if len(candidates) != 1:
            raise InputError(f"unknown joint {joint!r}; the joints are {', '.join(self.joints)}")
        return candidates[0]

    def adjacency(self, strategy: str = "spatial", max_hop: int = 1, dilation: int = 1) -> Tensor:
        """The partitioned graph as ``A[partition, source, target]``.

        Args:
            strategy: ``uniform``, ``distance``, ``spatial``, ``spatial_clipped`` or ``directed``.
                (default: ``"spatial"``)
            max_hop: The maximum graph distance between connected joints. (default: ``1``)
            dilation: Connect only distances that are multiples of this. (default: ``1``)
        """
        matrices = compute_partitions(self.bones, self.depth, strategy, max_hop, dilation)
        return torch.from_numpy(matrices).to(torch.get_default_dtype())

    def partition(
        self, strategy: str = "spatial", max_hop: int = 1, dilation: int = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        """:meth:`adjacency` as ``(edge_index, edge_type, edge_weight)``."""
        adjacency = self.adjacency(strategy, max_hop, dilation)
        edge_type, source, target = adjacency.nonzero(as_tuple=True)
        weight = adjacency[edge_type, source, target]
        return torch.stack([source, target]), edge_type.contiguous(), weight

    def incidence(self, kind: str = "signed") -> Tensor:
        """The ``[V, E]`` incidence matrix: -1 at a bone's source and 1 at its target.

        Args:
            kind: ``signed``, or ``source`` or ``target`` for a binary matrix of that endpoint.
                (default: ``"signed"``)
        """
        check_choice("incidence kind", kind, ("signed", "source", "target"))
        source, target = torch.eye(self.num_joints)[self._edge_index].mT
        return {"signed": target - source, "source": source, "target": target}[kind]

    def matches(self, other: Layout) -> bool:
        """Whether the layouts have the same joints, and either the same name or the same bones."""
        return self is other or (
            self.joints == other.joints
            and (self.name == other.name or set(self.bones) == set(other.bones))
        )

    def missing_from(self, names: Iterable[str]) -> list[str]:
        """This layout's joints that are not in ``names``, in any tool's spelling."""
        matches = match_joint_names(self.joints, list(names))
        return [joint for joint, match in zip(self.joints, matches, strict=True) if match is None]

    def places_in(self, names: Sequence[str], owner: Layout) -> list[int]:
        """The index of each of this layout's joints in ``names``, the joints of data in ``owner``."""
        if missing := self.missing_from(names):
            summary = ", ".join(missing[:5]) + (", ..." if len(missing) > 5 else "")
            raise InputError(f"expected {self}, but the data has {owner}, which lacks {summary}")
        return [match for match in match_joint_names(self.joints, names) if match is not None]

    def bind_joints(self, names: Sequence[str] | None) -> Layout:
        """The layout for data with the joints ``names``: itself, unless its file has only bones."""
        return self

    @classmethod
    def from_links(
        cls,
        name: str,
        joints: Sequence[str],
        links: Iterable[Sequence[Joint]],
        mirror: Iterable[Sequence[Joint]] | None = None,
    ) -> Layout:
        """Builds a layout from a pose tool's links, dropping duplicates and self-loops."""
        bones = {frozenset(link): link for link in links if link[0] != link[1]}
        return cls(name, joints, bones.values(), mirror=mirror)

    def to_dict(self) -> dict[str, Any]:
        """The content of a layout file."""
        return {
            "name": self.name,
            "joints": list(self.joints),
            "bones": [[self.joints[a], self.joints[b]] for a, b in self.bones],
            "root": [self.joints[root] for root in self.roots],
            "mirror": [[self.joints[a], self.joints[b]] for a, b in self.mirror],
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Layout:
        keys = ("name", "joints", "bones", "root", "mirror")
        if unknown := [key for key in content if key not in keys]:
            raise InputError(f"unknown key {unknown[0]!r}; a layout has {', '.join(keys)}")
        arguments = {key: value for key, value in content.items() if value is not None}
        if "joints" in arguments:
            return cls(**arguments)
        if "bones" not in arguments:
            raise InputError("a layout needs 'joints', a list of names, or 'bones'")
        return _UnboundLayout(**arguments)

    def __eq__(self, other: object) -> bool:
        fields = attrgetter("name", "joints", "bones", "roots", "mirror")
        return isinstance(other, Layout) and fields(self) == fields(other)

    def __hash__(self) -> int:
        return hash((self.name, self.joints))

    def __repr__(self) -> str:
        return f"Layout({self.name!r}, {self.num_joints} joints, {self.num_bones} bones)"

    def _resolve_pairs(self, kind: str, pairs: Iterable[Sequence[Joint]]) -> list[tuple[int, int]]:
        resolved: dict[frozenset[int], tuple[int, int]] = {}
        for pair in _to_list(pairs):
            endpoints = _to_list(pair)
            if len(endpoints) != 2:
                raise InputError(f"a {kind} must be a pair of joints, got {pair!r}")
            a, b = map(self.index, endpoints)
            label = f"{kind} ({self.joints[a]!r}, {self.joints[b]!r})"
            if a == b:
                raise InputError(f"{label} connects a joint to itself")
            if frozenset((a, b)) in resolved:
                raise InputError(f"{label} is repeated")
            resolved[frozenset((a, b))] = (a, b)
        return list(resolved.values())

    def _resolve_roots(
        self, graph: nx.Graph, root: Joint | Sequence[Joint] | None
    ) -> tuple[int, ...]:
        requested = set() if root is None else set(map(self.index, _to_list(root)))
        roots = []
        for component in nx.connected_components(graph):
            candidates = sorted(requested & component)
            if len(candidates) > 1:
                names = " and ".join(repr(self.joints[joint]) for joint in candidates)
                raise InputError(f"roots {names} are in the same connected component; specify one")
            candidates = candidates or nx.center(graph.subgraph(component).copy(), usebounds=True)
            roots.append(min(candidates))
        return tuple(roots)

    def _resolve_mirror(
        self, mirror: Iterable[Sequence[Joint]] | None
    ) -> tuple[tuple[int, int], ...]:
        if mirror is None:
            spellings = {name.lower(): name for name in self.joints}
            mirrored = {name: name.lower().replace("left", "right", 1) for name in self.joints}
            mirror = [(a, spellings[b]) for a, b in mirrored.items() if spellings.get(b, a) != a]
        pairs = self._resolve_pairs("mirror pair", mirror)
        for joint, count in Counter(joint for pair in pairs for joint in pair).items():
            if count > 1:
                raise InputError(f"joint {self.joints[joint]!r} is in two mirror pairs")
        return tuple(pairs)


class _UnboundLayout(Layout):
    """Bones between named joints. The data determines the joints and their order."""

    def __init__(self, name: str, bones: Iterable[Sequence[Joint]], **arguments: Any) -> None:
        endpoints = [joint for bone in _to_list(bones) for joint in _to_list(bone)]
        if not all(isinstance(joint, str) for joint in endpoints):
            raise InputError("a layout without 'joints' must give its bones as pairs of names")
        super().__init__(name, list(dict.fromkeys(endpoints)), bones, **arguments)
        self._arguments = arguments

    def bind_joints(self, names: Sequence[str] | None) -> Layout:
        if names is None:
            raise InputError(
                f"the data's joints have no names, so layout {self.name!r} must list 'joints'"
            )
        indices = self.places_in(names, Layout("the file", names, mirror=()))

        def reindex(pairs: Iterable[Sequence[int]]) -> list[list[int]]:
            return [[indices[joint] for joint in pair] for pair in pairs]

        roots = [indices[root] for root in self.roots]
        mirror = reindex(self.mirror) if "mirror" in self._arguments else None
        return Layout(self.name, names, reindex(self.bones), roots, mirror)


def repeat_edges(edge_index: Tensor, num_nodes: int, copies: int) -> Tensor:
    """The edges of ``copies`` disjoint copies of a graph, grouped by copy."""
    node_offsets = torch.arange(copies, device=edge_index.device) * num_nodes
    return (edge_index[:, None] + node_offsets[:, None]).flatten(1)


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _validate_joint_names(joints: Sequence[str]) -> tuple[str, ...]:
    if isinstance(joints, str) or not isinstance(joints, Iterable) or not len(joints):
        raise InputError(f"joints must be a list of at least one name, got {joints!r}")
    check_limit("joints", len(joints))
    names = tuple(map(str, joints))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"joint {repeated[0]!r} is repeated")
    return names

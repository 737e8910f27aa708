"""The `stackFrames` of a Chrome trace: a tree of frames, whose leaves the slices name by `sf`."""

from __future__ import annotations

from typing import Any

from hiptrace.analysis.core.stacks import is_plumbing
from hiptrace.trace.catalog import Catalog, SiteKind


class StackFrames:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._nodes: dict[tuple[int, int], int] = {}
        """By its caller's id, or 0, and its site."""
        is_shown = [not is_plumbing(site) for site in catalog.sites]
        self.leaf_of_stack: list[int] = []
        for stack in catalog.stacks:
            node = 0
            for site in filter(is_shown.__getitem__, stack.frames):
                node = self._nodes.setdefault((node, site), len(self._nodes) + 1)
            self.leaf_of_stack.append(node)

    def table(self) -> dict[str, dict[str, Any]]:
        sites = self._catalog.sites
        categories = {kind.value: kind.name.lower() for kind in SiteKind}
        return {
            str(node): {"name": str(sites[site]), "category": categories.get(sites[site].kind, "")}
            | ({"parent": str(caller)} if caller else {})
            for (caller, site), node in self._nodes.items()
        }

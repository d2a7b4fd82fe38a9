"""The connected components of images that share a group or duplicate each other."""

from collections.abc import Iterable

import polars as pl

GROUP_PREFIX = "group:"


def find_components(
    images: pl.DataFrame, pairs: Iterable[tuple[str, str]], *, merge_groups: bool = True
) -> pl.Series:
    """Return each row's component: its smallest prefixed group name, or else its smallest digest.

    `pairs` are digests. Unless `merge_groups` is set, no component has two groups.
    """
    parents: dict[str, str] = {}

    def find_root(node: str) -> str:
        root = node
        while root in parents:
            root = parents[root]
        while node != root:
            parents[node], node = root, parents[node]
        return root

    nodes = images.select("digest", node=pl.coalesce(GROUP_PREFIX + pl.col("group"), "digest"))
    memberships = nodes.filter(pl.col("digest") != pl.col("node")).sort("node").rows()
    for pair in (*memberships, *sorted(pairs)):
        root, child = sorted(
            map(find_root, pair), key=lambda node: (not node.startswith(GROUP_PREFIX), node)
        )
        if root != child and (merge_groups or not child.startswith(GROUP_PREFIX)):
            parents[child] = root
    return pl.Series([find_root(node) for node in nodes["node"]], dtype=pl.String)

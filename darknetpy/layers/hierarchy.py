"""A tree of classes in [softmax] and [region]. The layer's block holds the tree's tables."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from darknetpy.formats.cfg import Section
from darknetpy.formats.printable import excerpt
from darknetpy.layers.base import LayerState
from darknetpy.layers.class_tree import Tree, read_tree

if TYPE_CHECKING:
    from torch import Tensor


def named_file(section: Section, key: str) -> Path:
    """As in Darknet it lies in the working directory, or else beside the cfg or its folder."""
    name, folder = section.text(key) or "", Path(section.path).absolute().parent
    for base in (Path(), folder, folder.parent):
        if os.path.exists(base / name):
            return base / name
    raise section.error(
        key,
        f"the {key} file '{excerpt(name)}' is neither in the working directory nor beside the cfg",
    )


def parse_tree(section: Section, classes: int) -> Tree | None:
    if "tree" not in section:
        return None
    tree = read_tree(path := named_file(section, "tree"))
    if len(tree.parents) != classes:
        raise section.error(
            "tree", f"{path} has {len(tree.parents):,} classes, but the layer has {classes:,}"
        )
    return tree


def tree_constants(tree: Tree | None) -> dict[str, Tensor]:
    import torch

    tables = ("groups", "paths", "jumps") if tree else ()
    return {f"tree_{name}": torch.tensor(getattr(tree, name)) for name in tables}


def log_conditional(block: LayerState, logits: Tensor) -> Tensor:
    """The log-softmax within each group, along the last axis."""
    import torch

    groups = block.tree_groups.expand_as(logits)
    blank = torch.nn.functional.pad(torch.zeros_like(logits), (0, 1))  # a slot for each group
    largest = blank.scatter_reduce(-1, groups, logits.detach(), "amax", include_self=False)
    shifted = logits - largest.gather(-1, groups)
    return shifted - blank.scatter_add(-1, groups, shifted.exp()).gather(-1, groups).log()


def absolute(block: LayerState, conditional: Tensor) -> Tensor:
    """`Tree.absolute` on the device."""
    for above in block.tree_jumps:
        conditional = conditional * conditional[..., above].where(above >= 0, 1)
    return conditional


def path_errors(block: LayerState, conditional: Tensor, class_ids: Tensor) -> Tensor:
    """Target minus probability in the groups of each (..., 1) class and of its ancestors."""
    import torch

    paths = block.tree_paths[class_ids[..., 0]]
    targets = torch.zeros_like(conditional).scatter(-1, paths, 1)
    judged = torch.nn.functional.pad(torch.zeros_like(targets), (0, 1))
    judged = judged.scatter(-1, block.tree_groups[paths], 1)[..., block.tree_groups]
    return (targets - conditional) * judged

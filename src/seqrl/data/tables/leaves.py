"""From blocks of columns to the arrays and the space of the observations or the actions."""

import re
from collections.abc import Sequence

import numpy as np

from seqrl.data.leaves import Label, Leaf
from seqrl.data.naming import listed
from seqrl.data.spaces import Space
from seqrl.data.tables.scan import Block
from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError

EXACT = 2**24  # float32 holds all whole numbers up to here


def typed_actions(block: Block, action_type: str | None, alone: bool) -> list[Block]:
    """The numeric actions, with those that are codes or counts in blocks of their own."""
    columns = dict(zip(block.names, block.values.T, strict=True))
    whole = {name: x for name, x in columns.items() if _whole(x[:1000]) and _whole(x)}
    if action_type is None:
        for name, values in ((name, x) for name, x in whole.items() if np.ptp(x) > 0):
            raise SeqrlError(
                f"The action {name!r} takes only whole numbers: "
                f"{listed([f'{x:.0f}' for x in np.unique(values)], 12)}. Give --action-type "
                "discrete if they are codes for choices, count if they are amounts that must be "
                "whole, or continuous if they are settings that need not be."
            )
    elif action_type != "continuous" and not whole and alone:
        raise SeqrlError(
            f"--action-type {action_type} needs whole numbers, which {listed(block.names)} are "
            "not. If those are categories, name them in --categorical-columns."
        )
    if action_type in (None, "continuous") or not whole:
        return [block]
    blocks = []
    for name, values in whole.items() if action_type == "discrete" else ():
        seen, codes = np.unique(values, return_inverse=True)
        labels = {f"{value:.0f}": code for code, value in enumerate(seen)}
        blocks.append(Block([name], "category", codes=labels))
        blocks[-1].values = codes.astype(np.float32)[:, None]
    counts = list(whole) if action_type == "count" else []
    for names in filter(None, (counts, [name for name in columns if name not in whole])):
        blocks.append(Block(names, "number", whole=names is counts))
        blocks[-1].values = np.column_stack([columns[name] for name in names])
    return blocks


def assemble(blocks: Sequence[Block], names: Sequence[str]) -> tuple[Tree, Space]:
    if len(blocks) == 1 and not blocks[0].coded:
        values = blocks[0].values.astype(np.int64) if blocks[0].whole else blocks[0].values
        leaf = Leaf.of("box", (len(names),), values.dtype, -np.inf, np.inf, names=names)
        return values, Space(leaves=(leaf,))
    parts = {}
    for block in blocks:
        for name, values in zip(block.names, block.values.T, strict=True):
            place = {"names": (name,), "path": (name,) if len(names) > 1 else ()}
            if block.coded:
                values, low, high, labels = _categories(values, list(block.codes))
                leaf = Leaf.of("discrete", (), values.dtype, low, high, labels=labels, **place)
            else:
                values = values.astype(np.int64) if block.whole else values
                leaf = Leaf.of("box", (), values.dtype, -np.inf, np.inf, **place)
            parts[name] = values, leaf
    space = Space(leaves=tuple(parts[name][1] for name in names))
    return space.join([parts[name][0] for name in names]), space


def _categories(codes: np.ndarray, texts: list[str]) -> tuple[np.ndarray, int, int, list[Label]]:
    """The values to store, the first and last of them, and their labels if they need any."""
    codes = codes.astype(np.int64)
    present = np.flatnonzero(np.bincount(codes))
    meanings = _meanings([texts[code] for code in present])
    labels = sorted(set(meanings))
    ranks = {label: rank for rank, label in enumerate(labels)}
    whole = all(type(label) is int and abs(label) < EXACT for label in labels)
    contiguous = whole and int(labels[-1]) - int(labels[0]) == len(labels) - 1
    low = int(labels[0]) if contiguous else 0
    stored = np.zeros(len(texts), np.int64)
    stored[present] = [low + ranks[meaning] for meaning in meanings]
    return stored[codes], low, low + len(labels) - 1, [] if contiguous else labels


def _meanings(texts: list[str]) -> list[Label]:
    """Truth values or numbers if all texts spell them, else the texts."""
    if all(text.lower() in ("true", "false") for text in texts):
        return [text.lower() == "true" for text in texts]
    if all(re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})(\.0*)?", text) for text in texts):
        return [int(text.partition(".")[0]) for text in texts]
    if all(re.fullmatch(r"[-+]?(0|[1-9]\d{0,9})(\.\d+)?", text) for text in texts):
        return [float(text) for text in texts]
    return list(texts)


def _whole(values: np.ndarray) -> bool:
    return bool(((values == np.floor(values)) & (np.abs(values) < EXACT)).all())

"""From blocks of columns to the arrays and the space of the observations or the actions."""

import re
from collections.abc import Sequence

import numpy as np

from seqrl.data.naming import listed
from seqrl.data.spaces import Label, Leaf, Space, Tree
from seqrl.data.tables.scan import Block
from seqrl.errors import SeqrlError

FEW = 20  # whole numbers with no more distinct values than this may be categories
EXACT = 2**24  # float32 holds all whole numbers up to here


def discrete_actions(blocks: Sequence[Block], action_type: str | None) -> list[str]:
    """The numeric action columns that are categories."""
    numbers = {
        name: values
        for block in blocks
        if not block.coded
        for name, values in zip(block.names, block.values.T, strict=True)
    }
    if action_type == "continuous":
        if not numbers:
            raise SeqrlError("The actions are text, so not continuous. Leave out --action-type.")
        return []
    whole = [name for name, x in numbers.items() if _whole(x[:1000]) and _whole(x)]
    if action_type == "discrete":
        if numbers and not whole and len(blocks) == 1:
            raise SeqrlError(
                f"--action-type discrete needs whole numbers, which {listed(list(numbers))} are "
                "not. If those are categories, name them in --categorical-columns."
            )
        return whole
    for name in whole:
        values = numbers[name]
        if len(np.unique(values[:1000])) <= FEW and 1 < len(seen := np.unique(values)) <= FEW:
            raise SeqrlError(
                f"The action {name!r} takes only the whole numbers "
                f"{listed([f'{x:.0f}' for x in seen])}. Give --action-type discrete if they are "
                "choices, or --action-type continuous if they are quantities."
            )
    return []


def split_off(block: Block, names: Sequence[str]) -> list[Block]:
    """A numeric block as a block of categories for each of `names`, and one for the rest."""
    blocks = []
    for name in names:
        seen, codes = np.unique(block.values[:, block.names.index(name)], return_inverse=True)
        labels = {f"{value:.0f}": code for code, value in enumerate(seen)}
        blocks.append(Block([name], "category", codes=labels))
        blocks[-1].values = codes.astype(np.float32)[:, None]
    if rest := [name for name in block.names if name not in names]:
        blocks.append(Block(rest, "number"))
        blocks[-1].values = block.values[:, [block.names.index(name) for name in rest]]
    return blocks


def assemble(blocks: Sequence[Block], names: Sequence[str]) -> tuple[Tree, Space]:
    if not any(block.coded for block in blocks):
        leaf = Leaf.of("box", (len(names),), "float32", -np.inf, np.inf, names=names)
        return blocks[0].values, Space(leaves=(leaf,))
    parts = {}
    for block in blocks:
        for name, values in zip(block.names, block.values.T, strict=True):
            place = {"names": (name,), "path": (name,) if len(names) > 1 else ()}
            if block.coded:
                values, low, high, labels = _categories(values, list(block.codes))
                leaf = Leaf.of("discrete", (), values.dtype, low, high, labels=labels, **place)
            else:
                leaf = Leaf.of("box", (), "float32", -np.inf, np.inf, **place)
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

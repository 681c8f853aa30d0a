"""Running whatever of a grid is not finished yet."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from seqrl.errors import SeqrlError
from seqrl.files import (
    LOCK,
    locked,
    read_own_json,
    remove_empty,
    remove_partials,
    user_path,
    write_atomically,
)
from seqrl.grids import workers as places
from seqrl.grids.outcome import RESULT, SUMMARY, Outcome, stored_outcome
from seqrl.grids.plan import Cell, Grid, read_toml
from seqrl.grids.summary import GridResult, summarise
from seqrl.records import Record
from seqrl.training.hardware import choose_device
from seqrl.training.layout import CHECKPOINT, METRICS, PLAN
from seqrl.training.processes import check_alone
from seqrl.training.progress import say


class Place(Record):
    workers: PositiveInt | None
    ray: str | None


def grid(
    plan: Mapping[str, Any] | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    ray: str | None = None,
    device: str | None = None,
    progress: bool | None = None,
    command: str | None = None,
    **changes: Any,
) -> GridResult:
    """Train and score every dataset with every method and seed. Call it again to go on.

    Args:
        plan: A TOML file, or a dict with the same keys. In a dict, a method may also be a class
            of your own, or settings such as `SlimDT(width=64)`.
        out: The folder for all runs. Those that are finished there are not run again.
        workers: Processes on this machine. By default one for each GPU, or else each core.
        ray: The address of a Ray cluster to run on instead, or "auto".
        device: "cpu" or "cuda". By default a GPU, if there is one.
        progress: Show progress on stderr. By default, only on a terminal.
        command: What reports are to name as the origin of the results.
        changes: Keys of the plan to replace, such as seeds=[0] or steps=100.
    """
    check_alone("A grid's driver")
    place, folder = Place(workers=workers, ray=ray), user_path(out).absolute()
    if not ray:
        choose_device(device)
    if changes.keys() & {"steps", "seconds"}:
        changes = {"steps": None, "seconds": None} | changes
    if isinstance(plan, Mapping):
        wanted, command = Grid.of({**plan, **changes}), command or "seqrl.grid(plan, out)"
    else:
        content = {key: x for key, x in read_toml(plan).items() if key.lower() not in changes}
        wanted = Grid.of(content | changes, user_path(plan).absolute().parent)
        command = command or f"seqrl.grid({os.fspath(plan)!r}, out)"
    cells = wanted.cells()
    _check_folder(folder)
    with locked(folder, "running a grid"), _marked(folder, cells):
        outcomes = _finished(wanted, cells, folder)
        waiting = [cell for cell in cells if cell.place not in outcomes]
        say(f"{len(waiting)} of {len(cells)} runs to do.", progress)
        if waiting and place.ray:
            ended = places.on_ray(waiting, wanted.data, folder, place.ray, device, command)
        else:
            ended = places.on_cores(waiting, wanted.data, folder, place.workers, device, command)
        with closing(ended):
            for cell, problem in ended:
                outcome = stored_outcome(folder / cell.place) or Outcome(cell=cell, error=problem)
                outcomes[cell.place] = outcome
                said = outcome.error or f"return {outcome.mean_return:.5g}"
                say(f"[{len(outcomes)}/{len(cells)}] {cell}: {said}", progress)
        result = summarise(wanted, [outcomes[cell.place] for cell in cells])
        write_atomically({folder / SUMMARY: result.model_dump_json(indent=2).encode()})
    return result


@contextmanager
def _marked(folder: Path, cells: list[Cell]) -> Iterator[None]:
    """Mark `folder` as a grid's. If a write fails, keep only the runs that can go on."""
    if new := not (folder / SUMMARY).exists():
        write_atomically({folder / SUMMARY: b'{"library": "seqrl"}'})
    try:
        yield
    except OSError:
        for run in (folder / cell.place for cell in cells):  # workers were killed where they stood
            remove_partials(run)
            if not any((run / name).exists() for name in (CHECKPOINT, RESULT)):
                for name in (PLAN, METRICS, LOCK):
                    (run / name).unlink(missing_ok=True)
                remove_empty([run, *run.parents[:2]])
        if new and not any(path.is_dir() for path in folder.iterdir()):
            (folder / SUMMARY).unlink()
        raise


def _check_folder(folder: Path) -> None:
    if folder.is_file():
        raise SeqrlError(f"{folder} is a file. Name a folder for the grid.")
    if any(folder.glob("[!.]*")) and not read_own_json(folder / SUMMARY):
        raise SeqrlError(f"{folder} is not empty, and holds no grid. Choose another folder.")


def _finished(wanted: Grid, cells: list[Cell], folder: Path) -> dict[Path, Outcome]:
    """Cells that need no running: those that are done, and those whose data cannot be read."""
    outcomes: dict[Path, Outcome] = {}
    for name, source in wanted.data.items():
        own = [cell for cell in cells if cell.data == name]
        stored = {cell.place: x for cell in own if (x := stored_outcome(folder / cell.place))}
        try:
            data = places.read(source) if own else None
        except (SeqrlError, OSError) as error:
            outcomes |= {cell.place: Outcome(cell=cell, error=str(error)) for cell in own} | stored
            continue
        for cell in own:
            if data and (old := stored.get(cell.place)):
                _check_same(folder, old, cell, data.fingerprint)
        outcomes |= stored
    return outcomes


def _check_same(folder: Path, old: Outcome, cell: Cell, fingerprint: str) -> None:
    before, now = (dict(x.settings) | x.model_dump(exclude={"settings"}) for x in (old.cell, cell))
    changed = [f"{k} was {before[k]}, not {x}" for k, x in now.items() if before.get(k, x) != x]
    changed += ["its data has changed"] * (old.data_sha256 != fingerprint)
    if changed:
        raise SeqrlError(
            f"{folder / cell.place} is finished, but {'; '.join(changed)}. Choose another folder "
            "or name, or delete that run."
        )

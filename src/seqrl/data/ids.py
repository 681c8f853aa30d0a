"""Dataset ids: finding the files of a published dataset, and downloading them once."""

import os
import re
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import filelock

from seqrl.errors import SeqrlError, missing_extra

MINARI_PREFIX = "minari:"
MINARI_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
# Other ids need the prefix to be downloaded, since they look just like a mistyped path.
MINARI_NAMESPACES = ("D4RL", "atari", "minigrid", "mujoco")

D4RL_URL = "http://rail.eecs.berkeley.edu/datasets/offline_rl"
ANTMAZES = {
    "umaze": ("u-maze", False, False),
    "umaze-diverse": ("u-maze", True, True),
    "medium-play": ("big-maze", True, False),
    "medium-diverse": ("big-maze", True, True),
    "large-play": ("hardest-maze", True, False),
    "large-diverse": ("hardest-maze", True, True),
}
QUALITIES = ("random", "medium", "expert", "medium-replay", "full-replay", "medium-expert")
D4RL_FILES = {
    **{
        f"{task}-{quality}-v2": f"gym_mujoco_v2/{task}_{quality.replace('-', '_')}-v2"
        for task in ("halfcheetah", "hopper", "walker2d", "ant")
        for quality in QUALITIES
    },
    **{
        f"{task}-{quality}-v1": f"hand_dapg_v1/{task}-{quality}-v1"
        for task in ("pen", "door", "hammer", "relocate")
        for quality in ("human", "cloned", "expert")
    },
    **{
        f"antmaze-{name}-v2": f"ant_maze_v2/Ant_maze_{maze}_noisy_multistart_{starts}_multigoal_"
        f"{goals}_sparse_fixed"
        for name, (maze, starts, goals) in ANTMAZES.items()
    },
    **{
        f"maze2d-{maze}{suffix}-v1": f"maze2d/maze2d-{maze}-{rewards}-v1"
        for maze in ("umaze", "medium", "large")
        for suffix, rewards in (("", "sparse"), ("-dense", "dense"))
    },
    "kitchen-complete-v0": "kitchen/mini_kitchen_microwave_kettle_light_slider-v0",
    "kitchen-partial-v0": "kitchen/kitchen_microwave_kettle_light_slider-v0",
    "kitchen-mixed-v0": "kitchen/kitchen_microwave_kettle_bottomburner_light-v0",
}


def fetch(name: str) -> Path | None:
    """Where the dataset with this id is, after downloading it if need be. None if it is no id."""
    if name in D4RL_FILES:
        from seqrl.data.downloads import download_hdf5

        server = os.environ.get("SEQRL_D4RL_URL", D4RL_URL).rstrip("/")
        return download_hdf5(f"{server}/{D4RL_FILES[name]}.hdf5", name)
    dataset_id = name.removeprefix(MINARI_PREFIX)
    if not MINARI_ID.fullmatch(dataset_id):
        return None
    root = os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets"
    folder = Path(root, dataset_id)
    unfinished = folder.with_name(f".{folder.name}.unfinished")  # Minari downloads in place
    if folder.is_dir() and not unfinished.exists():
        return folder
    namespace = dataset_id.partition("/")[0]
    if dataset_id == name and (namespace not in MINARI_NAMESPACES or Path(namespace).exists()):
        return None
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(unfinished.with_suffix(".lock")):
        if unfinished.exists() or not folder.is_dir():
            unfinished.touch()
            shutil.rmtree(folder, ignore_errors=True)
            try:
                _download_minari(dataset_id, folder)
            finally:  # so the mark outlives only a process that is killed
                unfinished.unlink()
    return folder


def _download_minari(dataset_id: str, folder: Path) -> None:
    try:
        import minari

        try:
            with redirect_stdout(sys.stderr):
                minari.download_dataset(dataset_id)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)  # or the part would pass for the whole
            raise
    except ImportError:
        raise missing_extra(f"Downloading {dataset_id}", "minari") from None
    except Exception as error:  # each of Minari's remotes has errors of its own
        raise SeqrlError(
            f"Minari could not download {dataset_id}: {error}. Check the id against `minari list "
            "remote` and your connection, then try again."
        ) from error

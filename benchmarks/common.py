"""What the benchmarks share: where data lives, the peer's environment, and tables."""

import json
import os
import queue
import statistics
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seqrl.data.storage import cache_folder

ROOT = Path(__file__).resolve().parent.parent
CACHE = cache_folder()
REAL_DATA = Path(os.environ.get("SEQRL_TEST_DATA", ROOT.parent / "shared" / "data"))
FIRST_SEED = 100  # recipes were tuned on seeds below this
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
PEER_PACKAGES = ["torch==2.13.0", "d3rlpy==2.8.1", "mujoco", "imageio", "minari[hdf5]"]

ENVS = {"hopper": "Hopper", "walker2d": "Walker2d", "halfcheetah": "HalfCheetah"}
STAND_INS = [f"{task}-{kind}" for task in ENVS for kind in ("medium", "mixed", "medium-expert")]
SAMPLES = [
    f"{task}-{kind}-v2-sample"
    for task in ("hopper", "halfcheetah")
    for kind in ("medium", "medium-replay", "medium-expert")
]
OTHERS = {
    "door-human": (REAL_DATA / "minari/D4RL/door/human-v2", "AdroitHandDoor-v1"),
    "cartpole": (REAL_DATA / "formats/cartpole_v1.1.0.h5", "CartPole-v1"),
    "pendulum": (REAL_DATA / "formats/pendulum_v1.1.0.h5", "Pendulum-v1"),
}


def d3rlpy_job(job, variables=None, **arguments):
    """Run a job of peers/d3rlpy_worker.py. d3rlpy pins an old Gymnasium, so it lives apart."""
    home = CACHE / "d3rlpy-env"
    if not list(home.glob("lib/*/site-packages/d3rlpy")):
        print("Installing d3rlpy in", home, file=sys.stderr)
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PEER_PACKAGES], check=True)
    worker = ROOT / "benchmarks/peers/d3rlpy_worker.py"
    return last_json(
        [home / "bin/python", worker, job, json.dumps(arguments, default=str)], variables
    )


def last_json(words, variables=None):
    """Run a command, and parse the last line that it prints."""
    done = subprocess.run(
        list(map(str, words)), env=os.environ | (variables or {}), capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def command(*words):
    """The result of a `seqrl` command on one thread."""
    return last_json([sys.executable, "-m", "seqrl", *words, "--json"], ONE_THREAD)


def one_worker_a_core():
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    # A thread's affinity passes to the processes that it starts.
    return ThreadPoolExecutor(
        cores.qsize(), initializer=lambda: os.sched_setaffinity(0, {cores.get()})
    )


def stand_in(name, seed=0):
    """A stand-in for a full D4RL set, recorded once by the script that comes with the real data."""
    path = CACHE / (f"standins-{seed}" if seed else "standins") / f"{name}.hdf5"
    if not path.exists():
        recorder = REAL_DATA.parent / "tools" / "record_standins.py"
        if not recorder.exists():
            raise SystemExit(f"{path} is missing. Set SEQRL_TEST_DATA, or put a D4RL file there.")
        words = [sys.executable, recorder, path.parent, name, f"--seed={seed}"]
        subprocess.run(words, check=True, stdout=sys.stderr)
    return path


def data_and_env(name, seed=0):
    if name in OTHERS:
        return OTHERS[name]
    if name == "door-mixed":
        return stand_in(name), "AdroitHandDoor-v1"
    env = ENVS[name.partition("-")[0]]
    if name in SAMPLES:
        return REAL_DATA / "d4rl" / f"{name}.hdf5", f"{env}-v4"
    return stand_in(name, seed), f"{env}-v5"


def cell_text(scores, digits=1):
    """The mean, and each seed's score."""
    each = f" ({', '.join(f'{score:.{digits}f}' for score in scores)})" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.{digits}f}{each}"


def shown(seconds):
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import format_samples as s
import minari
import pytest

from seqrl import SeqrlError, load_dataset

NAME = "hopper-medium-replay-v2"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        self.send_response(server.status)
        if server.declares_length:
            self.send_header("Content-Length", str(len(server.content)))
        self.end_headers()
        self.wfile.write(server.content[: server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands in for both hosts, so that no test here can reach a real one."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = s.write_hdf5(tmp_path / "served").read_bytes()
        server.requests, server.status, server.cut_at, server.declares_length = [], 200, None, True

        def download_minari(dataset_id):
            server.requests.append(dataset_id)
            s.write_minari(tmp_path / "minari" / dataset_id)
            if server.cut_at:
                raise ConnectionError("connection lost")

        monkeypatch.setattr(minari, "download_dataset", download_minari)
        monkeypatch.setenv("SEQRL_D4RL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SEQRL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_d4rl_name_is_downloaded_once_with_progress_and_its_hash_recorded(server, capfd):
    for _ in range(2):
        data = load_dataset(NAME)
        assert (data.source, data.returns.tolist()) == (NAME, [4.5, 8, 28])
    assert server.requests == ["/gym_mujoco_v2/hopper_medium_replay-v2.hdf5"]
    recorded = Path(f"cache/d4rl/{NAME}.sha256").read_text().strip()
    assert recorded == hashlib.sha256(server.content).hexdigest()
    out, err = capfd.readouterr()
    assert out == "" and NAME in err and "kB" in err


@pytest.mark.parametrize(
    "fault", [{"cut_at": 3000}, {"cut_at": 3000, "declares_length": False}, {"status": 404}]
)
def test_a_failed_download_leaves_nothing_and_the_next_one_works(fault, server):
    vars(server).update(fault)
    with pytest.raises(SeqrlError, match="failed or was cut short"):
        load_dataset(NAME)
    assert not list(Path("cache/d4rl").iterdir())
    server.cut_at, server.status = None, 200
    assert load_dataset(NAME).steps == 9


def test_a_damaged_copy_is_fetched_again_and_must_match_the_first(server, tmp_path):
    cached = Path(f"cache/d4rl/{NAME}.hdf5")
    load_dataset(NAME)
    cached.write_bytes(b"damaged")
    assert load_dataset(NAME).steps == 9
    cached.unlink()
    server.content = s.write_hdf5(tmp_path / "other", s.flat_without("rewards")).read_bytes()
    with pytest.raises(SeqrlError, match="hash that it had at the first download"):
        load_dataset(NAME)


@pytest.mark.parametrize("name", ["D4RL/door/human-v2", "minari:lab/arm-v0"])
def test_a_minari_id_is_downloaded_once(name, server):
    assert load_dataset(name).steps == load_dataset(name).steps == 9
    assert server.requests == [name.removeprefix("minari:")]


def test_a_local_minari_id_needs_no_prefix(server):
    s.write_minari(Path("minari/lab/arm-v0").absolute())
    assert (load_dataset("lab/arm-v0").steps, server.requests) == (9, [])


def test_a_minari_download_cut_short_leaves_nothing(server):
    server.cut_at = 1
    with pytest.raises(SeqrlError, match="connection lost"):
        load_dataset("mujoco/hopper/simple-v0")
    assert not Path("minari/mujoco/hopper/simple-v0").exists()


@pytest.mark.parametrize(
    "name", [f"{NAME}.hdf5", f"./{NAME}", Path(NAME), "logs/plant-v2", "D4RL/door/humn-v2"]
)
def test_a_mistyped_path_never_reaches_the_network(name, server):
    Path("D4RL").mkdir()
    with pytest.raises(SeqrlError, match="no such file"):
        load_dataset(name)
    assert server.requests == []

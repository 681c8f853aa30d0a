"""Start two Ray nodes on loopback, run a grid on them, and kill a worker while it trains."""

import fcntl
import json
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

import psutil
from ray.cluster_utils import Cluster

import seqrl

SET_FLAGS, UP = 0x8914, 0x41  # from linux/sockios.h and net/if.h


def kill_a_trainer(killed):
    while not killed:
        time.sleep(0.02)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if not killed and any(x.path.endswith("/.lock") for x in process.open_files()):
                    process.kill()
                    killed.append(process.pid)


if not psutil.net_if_stats()["lo"].isup:  # as in a new network namespace
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    threading.Thread(target=kill_a_trainer, args=(killed := [],), daemon=True).start()
    result = seqrl.grid(sys.argv[1], sys.argv[2], ray=cluster.address)
    nodes = [x.node_ip_address for x in cluster.list_all_nodes()]
    print(
        json.dumps(
            {"killed": killed, "nodes": nodes, "returns": [x.mean_return for x in result.cells]}
        )
    )
finally:
    cluster.shutdown()

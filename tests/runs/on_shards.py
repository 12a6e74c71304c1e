"""Run by `test_shards.py` in processes of their own.

python -m tests.runs.on_shards PORT RANK COMMAND...
"""

import gc
import json
import sys

import jax

from uajax.cli import main
from uajax.data.sharded import files

if __name__ == "__main__":
    gc.disable()  # tracing makes many small objects
    port, rank, *commands = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    opened, scan = set(), files.ShardFile
    files.ShardFile = lambda path, key: opened.add(path.name) or scan(path, key)
    statuses = [main(json.loads(command)) for command in commands]
    print(json.dumps([statuses, sorted(opened)]))

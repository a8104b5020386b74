"""Real processes, which talk over 127.0.0.1."""

import importlib.util
import json

import numpy as np
import pytest
from support import corpus_of, environment, free_port, python_command, run_ranks

import agnostic_loader as al

pytestmark = pytest.mark.slow

PRELUDE = """
    import json, sys, warnings
    from itertools import islice
    import agnostic_loader as al, numpy as np, support

    warnings.simplefilter("ignore")
    port, rank, hosts, state, steps = map(json.loads, sys.argv[1:])
    read = []
    corpus = support.corpus_of(range(10, 70)).map(lambda r: read.append(r["id"]) or r)
    loader = al.Loader(corpus, al.Buckets(3, frames=350), workers=0)
    seen = []
"""
JAX_HOST = """
    import jax
    from jax.experimental import multihost_utils
    from agnostic_loader.adapters.jax import to_jax

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, hosts, rank,
        cluster_detection_method="deactivate", coordinator_bind_address=address,
    )
    devices = np.array(jax.devices()).reshape(hosts, 2)
    total = jax.jit(lambda batch: (batch["weight"] * batch["features"].sum(axis=(1, 2))).sum())
    # In the first mesh each host holds rows of its own; in the second, replicas of all rows.
    for axes in [("data", "model"), ("model", "data")]:
        sharding = jax.NamedSharding(jax.sharding.Mesh(devices, axes), jax.P("data"))
        with to_jax(loader, sharding, epochs=2, state=state) as batches:
            seen.append([])
            for batch in islice(batches, steps):
                index = multihost_utils.process_allgather(batch["index"], tiled=True)
                held = {int(n) for s in batch["index"].addressable_shards for n in s.data if n >= 0}
                assert sorted(read) == sorted(f"u{n}" for n in held)
                read.clear()
                seen[-1].append([index[index >= 0].tolist(), float(total(batch)), len(held)])
    print(json.dumps([seen, batches.get_state()]))
"""
TORCH_RANK = """
    import torch, torch.distributed as dist
    from agnostic_loader.adapters.torch import to_torch

    batches = to_torch(loader, state=state)  # Before the group exists, as under Lightning.
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=hosts)
    for batch in islice((b for _ in range(batches.epoch, 2) for b in batches), steps):
        parts = [torch.empty_like(batch["index"]) for _ in range(hosts)]
        dist.all_gather(parts, batch["index"])
        index = torch.stack(parts, dim=1).ravel()
        dist.all_reduce(total := batch["weight"] @ batch["features"].sum(dim=(1, 2)))
        seen.append([index[index >= 0].tolist(), total.item(), len(read)])
        read.clear()
    print(json.dumps([[seen], batches.state_dict()]))
    dist.destroy_process_group()
"""


def run_hosts(tmp_path, code, hosts, state, steps):
    port = free_port()
    commands = [
        python_command(
            tmp_path, PRELUDE + code, *map(json.dumps, (port, rank, hosts, state, steps))
        )
        for rank in range(hosts)
    ]
    variables = environment(JAX_NUM_CPU_DEVICES="2", GLOO_SOCKET_IFNAME="lo")
    return [json.loads(out.splitlines()[-1]) for out in run_ranks(commands, [variables] * hosts)]


@pytest.mark.parametrize(("framework", "other"), [("jax", "torch"), ("torch", "jax")])
def test_a_checkpoint_from_two_hosts_goes_on_with_one_and_three(tmp_path, framework, other):
    pytest.importorskip(framework)
    programs = {"jax": JAX_HOST, "torch": TORCH_RANK}
    first, then = (
        programs[framework],
        programs[other if importlib.util.find_spec(other) else framework],
    )
    whole = list(al.Loader(corpus_of(range(10, 70)), al.Buckets(3, frames=350)).iterate(2))

    def check(results, expected):
        assert all(state == results[0][1] for _, state in results)
        for runs, _ in results:
            for steps in runs:
                assert [rows for rows, _, _ in steps] == [
                    b["index"][b["valid"]].tolist() for b in expected
                ]
                means = [b["weight"] @ b["features"].sum(axis=(1, 2)) for b in expected]
                np.testing.assert_allclose([total for _, total, _ in steps], means, rtol=1e-6)
        read_by_all = np.sum([[count for _, _, count in runs[0]] for runs, _ in results], axis=0)
        assert read_by_all.tolist() == [batch["valid"].sum() for batch in expected]

    results = run_hosts(tmp_path, first, 2, None, 5)
    check(results, whole[:5])
    for code, hosts in [(first, 1), (first, 3), (then, 1)]:
        check(run_hosts(tmp_path, code, hosts, results[0][1], None), whole[5:])


ORBAX_HOST = """
    import grain, jax, orbax.checkpoint as ocp
    from orbax.checkpoint import v1
    from agnostic_loader.adapters.grain import to_grain
    from agnostic_loader.adapters.jax import to_jax

    address, folder = f"127.0.0.1:{port}", state
    jax.distributed.initialize(
        address, hosts, rank,
        cluster_detection_method="deactivate", coordinator_bind_address=address,
    )
    loader = al.Loader(corpus, al.Buckets(3, frames=350), workers=0, endless=True)
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))

    def made():
        own = iter(to_grain(loader.shard(rank, hosts)))
        return {"jax": to_jax(loader, sharding, epochs=None), "grain": own}

    def composite(kind, parts):
        return ocp.args.Composite(**{name: kind(each) for name, each in parts.items()})

    old, new = made(), made()
    with ocp.CheckpointManager(f"{folder}/handler") as manager:
        if not steps:
            manager.restore(0, args=composite(grain.checkpoint.CheckpointRestore, old))
            v1.load_checkpointables(f"{folder}/v1", new)
        for batches in *old.values(), *new.values():
            seen.append([id_ for batch in islice(batches, 5) for id_ in loader.ids(batch)])
        if steps:
            manager.save(0, args=composite(grain.checkpoint.CheckpointSave, old))
            manager.wait_until_finished()
            v1.save_checkpointables(f"{folder}/v1", new)
    print(json.dumps(seen))
"""


def test_orbax_restores_iterators_on_another_number_of_hosts(tmp_path):
    pytest.importorskip("orbax.checkpoint")
    loader = al.Loader(corpus_of(range(10, 70)), al.Buckets(3, frames=350), endless=True)
    for hosts, first in (2, 0), (1, 5), (3, 5):
        results = run_hosts(tmp_path, ORBAX_HOST, hosts, str(tmp_path), 5 - first)
        expected = [id_ for n in range(first, first + 5) for id_ in loader.ids(loader.batch(n))]
        for by_host in zip(*results, strict=True):
            assert sorted(id_ for own in by_host for id_ in own) == sorted(expected)

"""Two torchrun nodes, each in a network namespace of its own, joined by one link."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from jobs import ENDLESS, JOB, Job, alive, steps_logged
from support import losses, train

ADDRESSES = ("10.77.0.1", "10.77.0.2")  # they exist only inside the two namespaces
TIMEOUT = 20

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        not os.environ.get("CI") and (os.geteuid() != 0 or not shutil.which("ip")),
        reason="needs root and iproute2",
    ),
]


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture
def hosts():
    names = [f"dhsl-{os.getpid()}-{node}" for node in range(2)]
    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/30 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield names


@pytest.fixture(scope="module")
def expected(shop, tmp_path_factory):
    return losses(train(shop, tmp_path_factory.mktemp("whole"), *JOB, ranks=2)).tolist()


def node(number, hosts, shop, run, *options):
    torchrun = (
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc_per_node=1"),
        *("--rdzv-backend=c10d", f"--rdzv-endpoint={ADDRESSES[0]}:29400", *options),
        *(f"--rdzv-conf=is_host={int(number == 0)}", f"--local-addr={ADDRESSES[number]}"),
    )
    settings = f"data.dir={shop}", f"run.dir={run}", *JOB, ENDLESS, f"run.timeout={TIMEOUT}"
    return Job(
        ["ip", "netns", "exec", hosts[number], *torchrun, "-m", "dhsl_dist.train", *settings],
        run / f"node-{number}.log",
        env=os.environ | {"GLOO_SOCKET_IFNAME": "wire"},
    )


def test_with_the_link_cut_both_nodes_say_so_and_exit(hosts, shop, expected, tmp_path):
    with node(0, hosts, shop, tmp_path) as first, node(1, hosts, shop, tmp_path) as second:
        first.until(lambda: steps_logged(tmp_path) >= 16)
        ranks = first.descendants() + second.descendants()
        ip(f"-n {hosts[1]} link set wire down")
        for job in (first, second):
            assert job.status() != 0
            assert "lost contact with another rank" in job.output()
            assert f"{TIMEOUT}000ms" in job.output()  # gloo's words for the time that it waited
        assert not any(map(alive, ranks))
    assert losses(tmp_path)[:16].tolist() == expected


def test_both_nodes_restart_when_one_rank_dies(hosts, shop, expected, tmp_path):
    with (
        node(0, hosts, shop, tmp_path, "--max-restarts=1") as first,
        node(1, hosts, shop, tmp_path, "--max-restarts=1") as second,
    ):
        first.until(lambda: steps_logged(tmp_path) > 6)
        second.descendants()[0].kill()
        first.until_resumed(tmp_path, 16)
        (tmp_path / "stop").touch()
        assert (first.status(), second.status()) == (0, 0), first.output() + second.output()
    assert losses(tmp_path)[:16].tolist() == expected

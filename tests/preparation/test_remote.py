"""URLs, published files and a separate Dask cluster, all on loopback."""

import gzip
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import psutil
import pytest
from distributed import Client
from prepare_support import configure, contents, prepared, random_events, triples, write_csv
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from dhsl_dist.errors import UserError
from dhsl_dist.preparation import cluster, prepare
from dhsl_dist.preparation.generate import generate_shop

EVENTS = random_events()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder tmp_path/site, with a log in it, at the URL that is returned."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    write_csv(tmp_path / "site/shop/log.csv", EVENTS)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url_is_read_and_its_token_is_not_recorded(served, tmp_path):
    site = tmp_path / "site"
    (site / "log.csv.gz").write_bytes(gzip.compress((site / "shop/log.csv").read_bytes()))
    write_csv(site / "items.csv", [("p1", 1), ("p2", 2)], ("item", "price"))
    items = {"input": [f"{served.replace('//', '//me:hush@')}/items.csv?key=hush"]}
    dataset = prepared(f"{served}/log.csv.gz?token=hush", tmp_path / "out", item_attributes=items)
    assert dataset.edges.keys() == triples(EVENTS)
    assert "hush" not in dataset.report + (dataset.path / "manifest.json").read_text()


@pytest.fixture
def ftp(tmp_path):
    """The URL, with its login, of a folder that holds two logs and a zip of both."""
    for number, part in enumerate((EVENTS[:200], EVENTS[200:])):
        write_csv(tmp_path / f"site/logs/{number}.csv", part)
    shutil.make_archive(tmp_path / "site/logs", "zip", tmp_path / "site/logs")
    authorizer, done = DummyAuthorizer(), threading.Event()
    authorizer.add_user("me", "hush", str(tmp_path / "site"))
    handler = type("Handler", (FTPHandler,), {"authorizer": authorizer, "auth_failed_timeout": 0})
    server = FTPServer(("127.0.0.1", 0), handler, ioloop=IOLoop())

    def serve():
        while not done.is_set():
            server.serve_forever(0.01, blocking=False, handle_exit=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://me:hush@127.0.0.1:{server.address[1]}"
    done.set()
    thread.join()


@pytest.mark.parametrize("url", ["{}/logs", "{}/logs/*.csv", "zip://*.csv::{}/logs.zip"])
def test_a_url_keeps_its_host_and_login_and_records_only_the_host(url, ftp, tmp_path):
    dataset = prepared(url.format(ftp), tmp_path / "out")
    assert dataset.edges.keys() == triples(EVENTS)
    assert ftp.replace("me:hush@", "") in dataset.manifest.source["files"][0]["name"]
    assert "hush" not in dataset.report + (dataset.path / "manifest.json").read_text()
    assert prepared(url.format(ftp), tmp_path / "out").report.startswith("Reusing")


def test_a_wrong_password_is_a_plain_error_that_does_not_show_it(ftp, tmp_path):
    with pytest.raises(UserError, match=r"cannot list ftp://127.*Authentication failed") as error:
        prepared(f"{ftp.replace('hush', 'hushed')}/logs", tmp_path / "out")
    assert "hush" not in str(error.value)


def test_an_s3_bucket(tmp_path, monkeypatch):
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
        monkeypatch.setitem(
            fsspec.config.conf, "s3", options | {"client_kwargs": {"region_name": "eu-west-1"}}
        )
        bucket = fsspec.filesystem("s3", skip_instance_cache=True)
        bucket.mkdir("shop")
        for name, part in (("day=1/a.csv", EVENTS[:200]), ("_temporary/b.csv", EVENTS[200:])):
            bucket.put(str(write_csv(tmp_path / "part.csv", part)), f"shop/logs/{name}")
        for url in ("s3://shop/logs/*/*.csv", "s3://shop/logs"):
            assert prepared(url, tmp_path / "out").edges.keys() == triples(EVENTS[:200])
        assert prepared(url, tmp_path / "out").report.startswith("Reusing")
        bucket.put(str(write_csv(tmp_path / "part.csv", EVENTS)), "shop/logs/day=1/a.csv")
        assert prepared(url, tmp_path / "out").edges.keys() == triples(EVENTS)
    finally:
        server.stop()


def test_a_missing_file_is_named(served, tmp_path):
    for source in (f"{served}/absent.csv", tmp_path / "absent.csv", tmp_path / "absent/*.csv"):
        with pytest.raises(UserError, match="absent"):
            prepared(source, tmp_path / "out")


def test_published_files_are_checked_and_cached(served, tmp_path):
    log = tmp_path / "site/shop/log.csv"
    files = {"shop/log.csv": hashlib.sha256(log.read_bytes()).hexdigest()}

    def published(source, cache):
        download = {"source": str(source), "files": files, "cache": str(tmp_path / cache)}
        return prepared("shop/log.csv", tmp_path / "out", download=download)

    assert published(tmp_path / "site", "unused").edges.keys() == triples(EVENTS)
    downloaded = published(served.replace("//", "//me:hush@"), "cache")
    assert "hush" not in downloaded.report
    assert downloaded.edges.keys() == triples(EVENTS)
    assert "Downloading" in downloaded.report

    write_csv(log, EVENTS[1:])
    assert published(served, "cache").report.startswith("Reusing")
    with pytest.raises(UserError, match="SHA256"):
        published(served, "new-cache")
    with pytest.raises(UserError, match="SHA-256"):
        published(tmp_path / "site", "unused")


def test_the_local_cluster_listens_on_loopback_alone_and_stops(tmp_path):
    def listening():
        connections = psutil.Process().net_connections()
        return {c.laddr for c in connections if c.status == psutil.CONN_LISTEN}

    before, during = listening(), set()
    config = configure(input=str(write_csv(tmp_path / "log.csv", EVENTS)))
    prepare(config, tmp_path / "out", 0, lambda line: during.update(listening()))
    assert {address.ip for address in during - before} == {"127.0.0.1"}
    assert listening() <= before


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=r"data\.scheduler=tcp://127"):
            prepared(None, tmp_path / "out", scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def test_a_separate_cluster_that_loses_a_worker_gives_the_same_dataset(tmp_path):
    log = generate_shop(tmp_path / "log", users=3000, items=500, events=60_000, format="csv")
    options = {"block_bytes": 30_000, "partition_rows": 8000}
    expected = prepared(log, tmp_path / "local", **options)
    address_file = tmp_path / "scheduler.json"

    with ExitStack() as stack:

        def dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", address_file]
            command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
            process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        dask("scheduler", "--port", "0")
        victim, _ = (dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2))
        wait_until(lambda: address_file.exists() and address_file.read_text().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)

        with ThreadPoolExecutor() as pool:
            run = pool.submit(prepared, log, tmp_path / "out", scheduler=address, **options)
            wait_until(lambda: run.done() or len(list(tmp_path.glob(".out.*/blocks/*"))) >= 5)
            victim.kill()
            assert not run.done(), run.exception()
            dataset = run.result()

    assert dataset.manifest == expected.manifest
    assert contents(dataset.path) == contents(expected.path)

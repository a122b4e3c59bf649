"""Joining a cluster, and what happens to those who may not."""

import contextlib
import hashlib
import random
import socket
import struct
import subprocess
import threading

import pytest
from harness import PATIENCE, Coordinator, sha


def dial(coordinator):
    host, _, port = coordinator.address.rpartition(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def read_until_dropped(connection):
    received = b""
    with connection, contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(4096):
            received += piece
    return received


def tls_client(coordinator, *options):
    """OpenSSL's own client, holding the cluster key."""
    key = hashlib.sha256(coordinator.key_file.read_bytes().strip()).hexdigest()
    command = ["openssl", "s_client", "-quiet", "-connect", coordinator.address, *options]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*command, "-psk", key, "-psk_identity", "troupe"], **pipes)


def read_hello(client):
    length = client.stdout.read(1)
    return length + client.stdout.read(length[0])


def test_intruders_are_dropped_and_healthy_workers_notice_nothing(lab, gate, coordinator):
    workers = [coordinator.add_worker(name) for name in "ab"]
    run = lab.start_run(*coordinator.flags)
    interpreters = gate.wait_for(2)
    silent = [dial(coordinator) for _ in range(20)]

    lab.write("wrong.key", "0" * 64)
    intruder = lab.start("worker", "--coordinator", coordinator.address, "--key-file", "wrong.key")
    assert "another cluster key" in intruder.finish(2)["error"]

    huge_frame = struct.pack(">BBBBIQQQ", 2, 0, 0, 0, 0xFFFF_FFFF, 0, 1, 1)
    noise = [random.Random(seed).randbytes(2000) for seed in range(50)]
    for payload in (b"GET / HTTP/1.1\r\n\r\n", huge_frame, b"\x16\x03\x01\xff\xff", *noise):
        connection = dial(coordinator)
        connection.sendall(payload)
        # At most a TLS alert.
        assert len(read_until_dropped(connection)) <= 7

    with tls_client(coordinator) as client:
        client.communicate(read_hello(client) + huge_frame, PATIENCE)
    with tls_client(coordinator, "-tls1_2") as client:
        assert client.communicate(timeout=PATIENCE)[0] == b""
    assert [read_until_dropped(connection) for connection in silent] == [b""] * 20

    gate.open()
    assert sha(run.finish()) == gate.expected
    assert sorted(gate.held()) == sorted(interpreters)
    assert list(coordinator.nodes()) == ["a", "b"]
    assert "announced a frame of 4 GiB" in coordinator.process.stderr
    assert "lost" not in coordinator.process.stderr + "".join(worker.stderr for worker in workers)
    assert "starting another" not in run.stderr


def test_another_version_is_refused_by_name(coordinator):
    with tls_client(coordinator) as client:
        hello = read_hello(client)
        assert hello[1] == 0x08
        client.communicate(hello[:2] + bytes([99]) + hello[3:], PATIENCE)
    coordinator.process.expect("with protocol 99, but this is")


def test_a_server_with_a_certificate_instead_of_the_key_is_not_trusted(lab):
    lab.write("some.key", "1" * 64)
    certify = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout server.pem -out server.pem"
    )
    subprocess.run(certify.split(), cwd=lab.folder, check=True, capture_output=True)
    serve = ["openssl", "s_server", "-accept", "127.0.0.1:0", "-naccept", "1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(serve, cwd=lab.folder, **pipes) as server:
        address = next(line for line in server.stdout if line.startswith("ACCEPT")).split()[1]
        error = lab.start("nodes", "--coordinator", address, "--key-file", "some.key").finish(1)[
            "error"
        ]
        server.kill()
    assert "it is not Troupe" in error


def test_nothing_crosses_the_wire_in_the_clear(lab, coordinator):
    captured = bytearray()

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while piece := source.recv(4096):
                captured.extend(piece)
                sink.sendall(piece)

    with socket.create_server(("127.0.0.1", 0)) as relay, dial(coordinator) as far:
        relay.settimeout(PATIENCE)
        address = f"127.0.0.1:{relay.getsockname()[1]}"
        flags = ["--coordinator", address, "--key-file", coordinator.key_file]
        worker = lab.start("worker", *flags, "--name", "a-name-to-look-for")
        with relay.accept()[0] as near:
            for ends in ((near, far), (far, near)):
                threading.Thread(target=pump, args=ends, daemon=True).start()
            worker.expect("joined")
    assert len(captured) > 500
    assert b"a-name-to-look-for" not in captured
    assert b"troupe.pb" not in captured


def test_a_worker_may_start_first_and_finds_this_machines_coordinator(lab):
    worker = lab.start("worker", "--cpus", 1.5)
    worker.expect("no coordinator has been started")
    coordinator = Coordinator(lab)
    worker.expect("joined")
    lab.start("worker", "--cpus", 1).expect("joined")

    host = socket.gethostname()
    nodes = lab.start("nodes").finish()["nodes"]
    assert [(node["name"], node["cpus"]) for node in nodes] == [(host, 1.5), (f"{host}-2", 1)]
    assert coordinator.key_file.stat().st_mode & 0o777 == 0o600
    assert (
        f"troupe worker --coordinator {coordinator.address} --key-file"
        in coordinator.process.stderr
    )
    assert coordinator.key_file.read_text().strip() not in coordinator.process.stderr
    taken = lab.start("coordinator", "--listen", coordinator.address).finish(2)
    assert "Address already in use" in taken["error"]


def test_the_default_is_loopback(namespaces, lab):
    private = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    coordinator = lab.start("coordinator", prefix=private)
    coordinator.expect("Listening on 127.0.0.1:7470")
    with open(f"/proc/{coordinator.pid}/net/tcp") as table:
        assert [line.split()[1] for line in table][1:] == ["0100007F:1D2E"]


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_an_embedded_run_can_take_workers(lab, host):
    if host == "[::1]":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    lab.experiment("cartpole", {}, generations=5)
    expected = sha(lab.run())
    run = lab.start_run("--listen", f"{host}:0", settings={"pool.type": "cluster"})
    run.expect("waiting for workers")
    lab.start("worker")
    assert sha(run.finish()) == expected


def test_a_new_link_is_not_undone_by_the_end_of_the_one_it_replaces(lab, coordinator):
    # Each is refused, and dials again while its last link is still up.
    flags = [*coordinator.flags, "--fleet=gone", "--patience=3"]
    workers = [lab.start("worker", *flags, "--name", f"w{i}") for i in range(16)]
    for worker in workers:
        worker.expect("giving up: the run that this worker was started for has ended")
        assert worker.popen.wait(PATIENCE) == 0
        assert "the link is down" not in worker.stderr

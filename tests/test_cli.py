import json

import pytest

from uvmctl import cache
from uvmctl.control import client
from uvmctl.errors import UvmctlError
from uvmctl.text import parse_bytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frobnicate", "No such command"),
        ("lab run", "Missing argument"),
        ("lab run --gpu-memory lots -- true", "512M or 2G"),
        ("lab run --gpu-memory 33M -- true", "multiple of 2M"),
        ("lab run --gpu-memory 9999G -- true", "third of this machine's memory"),
        ("lab run --param verbose -- true", "KEY=VALUE"),
        ("lab run --driver-version 470 -- true", "535, 550, 555"),
        ("driver build --source .", "not an NVIDIA driver tree"),
        ("driver build --source . --driver-version 550", "only one"),
        ("workload run sort", "atax"),
        ("workload run atax --oversub 0", "--oversub"),
        ("workload run atax --oversub nan", "--oversub"),
        ("workload run atax --input x", "Leave out --input"),
        ("workload run gcn --input \x1b[2J.txt", "\\x1b[2J.txt as a graph: No such file"),
    ],
)
def test_bad_input_gets_two_lines_at_most_on_stderr(uvmctl, arguments, message):
    result = uvmctl(*arguments.split())
    assert result.returncode > 0
    assert message in result.stderr
    assert (result.stdout, len(result.stderr.splitlines()) <= 2) == ("", True)


def test_a_missing_driver_is_named_with_its_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(client, "DEVICE", tmp_path / "nvidia-uvm")
    with pytest.raises(UvmctlError, match=r"not loaded.*uvmctl lab shell"):
        client.Driver()


def test_workloads_are_listed(uvmctl):
    listed = json.loads(uvmctl("workload", "list", "--json").stdout)["workloads"]
    assert {"atax", "gcn", "sweep"} <= {workload["name"] for workload in listed}


@pytest.mark.parametrize(("text", "mib"), [("1G", 1024), ("512m", 512), ("1.5 GiB", 1536)])
def test_sizes_are_binary(text, mib):
    assert parse_bytes(text) == mib << 20


def test_an_interrupted_cache_entry_is_made_again_from_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("UVMCTL_CACHE", str(tmp_path))

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("a/b", interrupted)
    folder = cache.entry("a/b", lambda folder: (folder / "whole").touch())
    assert [file.name for file in folder.glob("[!.]*")] == ["whole"]
    assert cache.entry("a/b", interrupted) == folder

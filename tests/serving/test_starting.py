"""From flags to commands, and servers that do not start."""

import os
import runpy
import socket
import subprocess
from pathlib import Path

import pytest

from soak.cli.compare import _servers
from soak.cli.flags import RunFlags
from soak.errors import SoakError, UsageError
from soak.protocols import sketch
from soak.run.serving import command
from soak.run.serving.cards import Cards, named_in
from soak.run.serving.layout import layout, served_by
from soak.run.serving.server import ServerFailed
from soak.run.serving.servers import Servers
from soak.scenario.model import Scenario
from tests.serving.conftest import SERVER

RUN = Path("run")


def scenario(**keys):
    return Scenario.model_validate({"sidecar": {"devices": "none"}} | keys)


@pytest.mark.parametrize("value", ["a b", "it's", '"$HOME"; `id` \\', "", "{port}", "中文*"])
@pytest.mark.parametrize("template", ["printf %s {x}", "printf %s '{x}'", 'printf %s "{x}"', "X={x} printenv X"])
def test_a_value_arrives_as_it_is(template, value):
    printed = subprocess.check_output(command.fill(template, {"x": value, "port": "1"}), shell=True, text=True)
    assert printed.removesuffix("\n") == value


def test_instances_count_for_each_card(site):
    Path("soak.toml").write_text('targets = [":8000"]\n[serve]\ncommand = "s {card} {N} {port}"\nsettings.N = 4\n')
    placed = RunFlags(instances="2", cards="1，3").resolve()
    served = served_by(placed)
    assert [each.command for each in served] == [f"s {n} 4 {each.port}" for n, each in zip("1313", served, strict=True)]
    assert [each.target for each in served] == placed.targets and len(set(placed.targets)) == 4
    assert not RunFlags(target=[":1"]).resolve().is_served


def test_a_side_may_be_running_already(site):
    keys = {f"compare.{key}": value for key, value in _servers([[":1"], None], [None, None], ["new {port}"]).items()}
    placed = RunFlags(instances="2").resolve(keys)
    assert placed.compare.baseline == ["http://127.0.0.1:1"]
    assert [each.target for each in served_by(placed)] == placed.compare.candidate == placed.targets[1:]
    assert len(placed.targets) == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"serve": ["s --port 8000"]}, "must hold {port}"),
        ({"serve": ["s {port} {prot}"]}, "holds {prot}, which is none of"),
        ({"serve": [""]}, "no command is given"),
        ({"instances": "2"}, "no command is given"),
        ({"serve": ["a {port}", "b {port}"]}, "more than once"),
        ({"serve": ["s {port}"], "target": [":1"]}, "Keep one"),
        ({"serve": ["s {port}"], "cards": "0,1"}, "must hold {card}"),
        ({"serve": ["s {port} {card}"], "cards": "3-1"}, "is not a card"),
        ({"serve": ["s {port}"], "instances": "0"}, "serve.instances"),
        ({"serve": ["s {port} {card}"], "instances": "99", "cards": "0-7"}, "at most 256"),
        ({"serve": ["s {port}"], "listen": "node1:5557"}, "cannot reach"),
    ],
)
def test_mistakes_are_named(site, flags, words):
    with pytest.raises(UsageError) as caught:
        RunFlags(**flags).resolve()
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("script", "words", "status"),
    [
        ("echo 'RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB'; seq 40; exit 3", "NPU out of memory", 3),
        ("printf 'no newline'; kill -9 $$", "when memory runs out. Its last words:\n  no newline", 137),
        ("true", "exited with 0. It printed nothing.", 0),
    ],
)
def test_a_failure_to_start_is_in_its_own_words(site, script, words, status):
    with Servers(RUN, scenario()) as servers, pytest.raises(ServerFailed) as caught:
        servers.start(layout(f": {{port}}; {script}"))
    assert words in str(caught.value) and caught.value.status == status
    assert bool(caught.value.kind) == (status == 3)


def test_servers_that_would_share_an_upload_folder_get_their_own(site):
    Path("api").write_text(
        '[ "$1" = --upload-dir ] && mkdir "$2" || mkdir lock || '
        "{ echo 'RuntimeError: Upload directory is already owned by another API service'; exit 3; }\n"
        f"for port; do :; done; exec {SERVER.replace('{port}', '$port')}"
    )
    said = []
    with Servers(RUN, scenario(), said.append) as servers:
        assert servers.start(layout("sh api --port {port}", 3))
        assert len(list(Path().glob("soak-uploads-*"))) == sum("--upload-dir" in line for line in said) == 2
    assert not site.left() and not list(Path().glob("soak-uploads-*"))


def test_one_that_never_gets_ready(site):
    with Servers(RUN, scenario(warmup_timeout="0.5s")) as servers, pytest.raises(ServerFailed, match="not ready"):
        servers.start(layout(f"{SERVER} loading"))
    assert not site.left()


def test_with_keep_text_none_no_output_is_kept(site):
    with Servers(RUN, scenario(keep_text="none")) as servers, pytest.raises(ServerFailed) as caught:
        servers.start(layout("echo A line of a document {port}; exit 1"))
    assert "document" in str(caught.value) and "document" not in caught.value.stored
    assert not list((RUN / "servers").iterdir())


def test_a_stranger_on_the_port_is_not_taken_for_the_server(site):
    served = layout(SERVER)
    refused = pytest.raises(SoakError, match="another program has taken port")
    with socket.create_server(("127.0.0.1", served[0].port)), Servers(RUN, scenario()) as servers, refused:
        servers.start(served)
    assert not site.started()


def test_cards_that_others_use_and_memory_that_comes_back_late(site):
    tool = site.folder / "bin" / "nvidia-smi"
    tool.write_text(
        "#!/bin/sh\ncase $1 in\n"
        "--query-gpu*) printf 'index, uuid, memory.used [MiB], memory.total [MiB]\\n0, a, 0, 1000\\n1, b, %s, 1000\\n' "
        "$(head -1 used); [ $(wc -l < used) = 1 ] || sed -i 1d used;;\n"
        "*) printf 'gpu_uuid, pid, used_gpu_memory [MiB]\\na, 77, 5\\nb, 4242, 100\\n';;\nesac\n"
    )
    tool.chmod(0o700)
    Path("used").write_text("100\n")
    said = []
    with Servers(RUN, scenario(sidecar={"devices": "nvidia-smi"}), said.append) as servers:
        servers.start(layout(f"{SERVER} {{card}}", cards=[1]))
    assert "(pid 4242) is using card 1" in said[0] and said[1].startswith("Starting")
    Path("used").write_text("900\n100\n")
    assert servers.await_cards() == [] and said[-1] == "Waiting for the memory of card 1 to come back."
    cards = Cards(named_in(["CUDA_VISIBLE_DEVICES=1 s"]), ["nvidia-smi"])
    Path("used").write_text("900\n")
    [warning] = cards.await_memory(print, lambda: False, limit_s=0.01)
    assert "90% of the memory of card 1" in warning


def test_soaks_own_limit_on_threads_does_not_reach_a_server(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    runpy.run_path(sketch.__file__)
    assert "OPENBLAS_NUM_THREADS" not in os.environ

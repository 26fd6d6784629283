"""Damaged and hostile files."""

import json
import re
import sys
import tracemalloc

import numpy as np
import psutil
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import royalelearn as rl
from royalelearn import tree
from royalelearn.run.resume import resume
from royalelearn.storage import bots, files, folders, formats, logs, trust
from tests.support import contents, on_the_engine, rewrite, smoke_state
from tests.test_config import values

FILES = formats.MANIFEST, formats.TREE, formats.ARRAYS


@pytest.mark.parametrize("name", FILES)
def test_every_truncation_and_flipped_byte_is_refused_with_the_files_name(tmp_path, name):
    rl.save(smoke_state(2), tmp_path)
    path, rng = tmp_path / name, np.random.default_rng(0)
    good = path.read_bytes()
    for at in [0, len(good) - 1, *rng.integers(len(good), size=150)]:
        for bad in (
            good[:at],
            good[:at] + bytes([good[at] ^ 1 << rng.integers(8)]) + good[at + 1 :],
        ):
            path.write_bytes(bad)
            with pytest.raises(rl.Refusal, match=re.escape(name)):
                rl.load(tmp_path)
    path.unlink()
    with pytest.raises(rl.Refusal, match=re.escape(name)):
        rl.load(tmp_path)


def put(plain, path, value):
    *parents, last = path.split(".")
    for name in parents:
        plain = plain[int(name) if isinstance(plain, list) else name]
    plain[int(last) if isinstance(plain, list) else last] = value


@pytest.mark.slow
@given(st.data(), values, st.booleans())
@on_the_engine(60)
def test_a_fuzzed_and_resealed_checkpoint_opens_or_is_refused(
    tmp_path_factory, data, value, in_manifest
):
    folder = tmp_path_factory.mktemp("fuzz") / "checkpoint"
    rl.save(smoke_state(5), folder)
    fields = formats.manifest(folder)
    paths = [
        p
        for p in tree.flatten(fields if in_manifest else smoke_state(5))
        if p.count(".") < 4 and "identity.env" not in p and "files." not in p
    ]
    path = ".".join(data.draw(st.sampled_from(paths)).split(".")[: data.draw(st.integers(1, 4))])
    rewrite(
        folder,
        **{"edit_manifest" if in_manifest else "edit_tree": lambda plain: put(plain, path, value)},
    )
    try:
        with resume(folder, {"runs_dir": str(folder.parent)}) as run:
            assert run.folder.path.parent == folder.parent
    except rl.Refusal as refusal:
        assert len(str(refusal)) > 20


def test_all_that_a_run_writes_is_json_or_safetensors(run):
    for name, data in contents(run).items():
        if name.endswith(".safetensors"):
            assert safetensors.numpy.load(data)
        elif name != "control":
            assert all(
                json.loads(text)
                for text in (data.splitlines() if name.endswith(".jsonl") else [data])
            )


@pytest.fixture
def trap(tmp_path):
    """A module in the current folder that leaves a mark when it is imported."""
    (tmp_path / "trap.py").write_text(
        "from os import getcwd\nopen('sprung', 'w').close()\nclass Thing: ...\n"
    )
    yield tmp_path / "sprung"
    sys.modules.pop("trap", None)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("config.env.factory", "trap:go"),
        ("config.env.reward_fn", {"name": "trap:go", "args": {}}),
        (
            "config.env.reward_fn",
            {"name": "CombinedReward", "args": {"terms": [[{"name": "trap:go"}, 1]]}},
        ),
        ("config.net.kind", "trap:go"),
        ("config.parts.update", "trap:go"),
        ("config.ladder.anchors", ["trap:go"]),
        ("ladder.pool.0.actor.net.kind", "trap:go"),
        ("ladder.pool.0.name", "scripted:trap:go"),
    ],
)
def test_a_stored_name_is_not_imported_unless_the_user_names_its_module(
    invoke, run, trap, path, value
):
    rewrite(folders.locate(run), lambda plain: put(plain, path, value))
    for words in (
        ["resume", "--run"],
        ["export", "--run"],
        ["eval", "scripted:noop"],
    ):
        printed = invoke(*words, run, code=2)
        assert "trap:go" in printed and "--import" in printed
    with pytest.raises(rl.Refusal, match="trap:go"):
        rl.load_bot(run)
    assert "champion" in invoke("rate", "--run", run)
    assert not trap.exists()


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("config.env.factory", "trap:getcwd", "does not define 'getcwd'"),
        ("config.env.reward_fn", {"name": "trap:Thing", "args": {}}, "subclass of RewardFunction"),
        ("config.env.reward_fn", {"name": "ReplayRecorder", "args": {}}, "no RewardFunction"),
        (
            "config.env.state_mutator",
            {"name": "SnapshotStateMutator", "args": {"snapshots": "x"}},
            "no StateMutator",
        ),
    ],
)
def test_even_a_named_module_gives_only_its_own_things_of_the_right_kind(
    invoke, run, trap, path, value, cause
):
    (run / logs.METRICS).unlink()
    rewrite(folders.locate(run), lambda plain: put(plain, path, value))
    assert cause in invoke("resume", "--run", run, "--import", "trap", code=2)


def test_a_run_folder_never_goes_on_the_import_path(invoke, run, monkeypatch):
    (run / "smuggled.py").write_text("raise SystemExit(77)")
    (run / logs.METRICS).unlink()
    rewrite(folders.locate(run), lambda plain: put(plain, "config.env.factory", "smuggled:go"))
    monkeypatch.chdir(run)
    assert "cannot be imported" in invoke("resume", "--run", ".", "--import", "smuggled", code=2)


def test_a_stored_file_starts_no_outside_sink_and_chooses_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rl.save(smoke_state(0), "alone")
    outward = {"runs_dir": str(tmp_path / "elsewhere"), "sinks": {"wandb": True, "viser": True}}
    rewrite(tmp_path / "alone", edit_manifest=lambda fields: fields["config"].update(outward))
    with resume("alone") as run:
        assert not (run.runtime.sinks.wandb or run.runtime.sinks.viser)
    assert {path.name for path in tmp_path.iterdir()} == {"alone", "runs"}


def test_a_stored_file_chooses_neither_leniency_nor_ray_nor_a_worker_count(run):
    def grab(fields):
        fields["config"]["rollout"] |= {"executor": "ray", "workers": 4000}
        fields["config"]["checkpoint"]["strict_load"] = False

    (run / "config.json").unlink()
    rewrite(folders.locate(run), edit_manifest=grab)
    with resume(run) as opened:
        assert (opened.runtime.rollout.executor, opened.runtime.rollout.workers) == (
            "process",
            "auto",
        )
    rewrite(folders.locate(run), lambda plain: plain.pop("scaler"))
    with pytest.raises(rl.Refusal, match="lacks parts"), resume(run):
        pass


def test_a_field_that_nobody_has_listed_is_distrusted():
    for newer in ({"novel": [{"deep": "trap:go"}]}, {"by_name": {"scripted:trap:go": 1}}):
        with pytest.raises(rl.Refusal, match="trap:go"):
            trust.refuse_unnamed(newer, [], "a file")


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (
            {"actor.net.hidden": 4096, "actor.net.token_width": 4096, "actor.frame_stack": 64},
            "should be",
        ),
        ({"actor.net.kind": "residual", "actor.net.trunk_channels": 4096}, "is absent"),
        ({"layout.actions.height": 100_000, "layout.actions.width": 100_000}, "limit"),
        ({"actor.weights.wait": np.full((16, 1), np.nan, np.float32)}, "NaN"),
        (
            {"valuation": {"reward": {}, "scale": 1, "gamma": 1, "decision_ms": 500, "client": ""}},
            "needs a critic",
        ),
    ],
)
def test_a_bot_with_edited_sizes_is_refused_before_anything_is_built(tmp_path, edits, cause):
    bots.export(bots.bot_of(smoke_state(0)), tmp_path)
    rewrite(tmp_path, lambda plain: [put(plain, *edit) for edit in edits.items()])
    before = psutil.Process().memory_info().rss
    tracemalloc.start()
    with pytest.raises(rl.Refusal, match=cause) as refusal:
        rl.load_bot(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert refusal and max(peak, psutil.Process().memory_info().rss - before) < 200e6


def test_paths_in_a_manifest_or_index_are_never_followed(run, tmp_path):
    (run / "checkpoints/index.json").write_text('{"checkpoints": [{"name": "../../precious"}]}')
    with resume(run, {"checkpoint.keep": 1}):
        assert "precious" not in (run / "checkpoints/index.json").read_text()
    newest = folders.locate(run)
    fields = formats.manifest(newest)
    (newest / formats.MANIFEST).write_bytes(
        formats._signed(fields | {"files": fields["files"] | {"../x": ""}})
    )
    with pytest.raises(rl.Refusal, match="nothing else"):
        rl.load(run)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_link_in_a_run_is_refused(invoke, run, tmp_path):
    (tmp_path / "precious").write_text("mine")
    (run / logs.ALARMS).symlink_to(tmp_path / "precious")
    assert "is a link" in invoke("resume", "--run", run, code=2)
    assert (tmp_path / "precious").read_text() == "mine"


def test_size_and_nesting_have_limits(run):
    deep = json.loads("[" * 100 + "]" * 100)
    rewrite(folders.locate(run), lambda plain: plain.update(report=deep))
    with pytest.raises(rl.Refusal, match="nests deeper than the limit"):
        rl.load(run)
    with (folders.locate(run) / formats.TREE).open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(rl.Refusal, match="larger than the limit"):
        rl.load(run)


def test_save_replaces_only_a_checkpoint(run, tmp_path):
    before = contents(run)
    for occupied in (run, next((run / "snapshots").iterdir()), folders.locate(run)):
        with pytest.raises(rl.Refusal, match=r"other than a checkpoint|inside a run's own"):
            rl.save(smoke_state(0), occupied)
    assert contents(run) == before


def test_a_folder_of_royalelearn_0_5_is_recognised_and_left_alone(invoke, tmp_path):
    old = tmp_path / "old"
    (old / "checkpoints/000000000064/actor_critic").mkdir(parents=True)
    (old / "policy.json").write_text("{}")
    for attempt in (
        rl.load,
        rl.load_bot,
        lambda path: rl.Learner(dict, save_dir=path),
        lambda path: rl.save(smoke_state(0), path),
    ):
        with pytest.raises(rl.Refusal, match=r"written by royalelearn 0\.5"):
            attempt(old)
    assert "0.5" in invoke("resume", "--checkpoint", old / "checkpoints/000000000064", code=2)
    assert contents(old) == {"policy.json": b"{}"}


def test_a_runs_config_file_is_a_stored_file_too(invoke, run, trap):
    (run / "config.json").write_text('{"env.factory": "trap:go", "sinks.wandb": true}')
    assert "trap:go" in invoke("train", "--config", run / "config.json", code=2)
    assert "wandb = false" in invoke("config", "--config", run / "config.json", "--import", "trap")
    assert not trap.exists()

"""The user's own losses, estimators and networks, and doing in Python what the commands do."""

import ast
import inspect
import pydoc
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import royalegym

import royalelearn as rl
from royalelearn.kernels.loss import ppo_loss
from royalelearn.rollout.env.masks import CachedTileParser
from royalelearn.storage import identity
from tests import parts
from tests.support import ROOT, advance, smoke, smoke_batch, smoke_state

SHORT = {"rollout.executor": "inline", "rollout.max_decisions": 30}


def weights_after(changes):
    return rl.step(rl.amend(smoke_state(0), changes), smoke_batch(0)).learner.weights


def with_pull(prediction, batch, pull=0.0):
    total, metrics = ppo_loss(prediction, batch)
    size = batch.mean(prediction.value**2)
    return (
        total + pull * size,
        metrics | {"mine/pull": pull},
        {"calls": batch.state.get("calls", 0) + 1},
    )


def test_a_loss_takes_arguments_keeps_state_and_reports_metrics():
    state = rl.amend(smoke_state(0), {"parts.loss": with_pull, "parts.loss.args.pull": 3})
    state = rl.with_value(state, "config.ppo.epochs", 2)
    assert rl.config.keys.plain(state.config.parts.loss) == {
        "name": "tests.test_parts:with_pull",
        "args": {"pull": 3},
    }
    after = rl.step(state, smoke_batch(0))
    assert after.learner.extra["calls"] == after.learner.adam.steps["wait"] > 1
    assert after.report.metrics["mine/pull"] == pytest.approx(3)
    assert (
        weights_after({"parts.loss": with_pull})
        == smoke_state(1).learner.weights
        != after.learner.weights
    )


def test_two_closures_of_one_function_stay_apart():
    def scaled(factor):
        return lambda rows, config: factor * rl.kernels.advantage.estimate(rows, config)

    same, other = (rl.amend(smoke_state(0), {"parts.advantage": scaled(n)}) for n in (1, -1))
    assert rl.step(same, smoke_batch(0)).learner == smoke_state(1).learner
    assert rl.step(other, smoke_batch(0)).learner != smoke_state(1).learner


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"parts.loss": with_pull, "parts.loss.args.push": 1},
            "unexpected keyword argument 'push'",
        ),
        ({"parts.loss.args.pull": 1}, "parts.loss"),
        ({"net.args.width": 1}, "net.args has no effect"),
        ({"parts.loss": lambda prediction, batch: prediction.value}, "scalar tensor and a dict"),
        ({"parts.advantage": lambda rows, config: np.zeros(3)}, "parts.advantage gave the shape"),
        ({"master_seed": 1}, "identity has moved"),
        ({"rollout.workers": 1}, "A state does not hold"),
    ],
)
def test_a_part_or_an_amendment_that_cannot_work_is_refused(changes, cause):
    with pytest.raises(rl.Refusal, match=cause):
        weights_after(changes)


def test_amend_changes_the_env_with_a_resumes_checks():
    state = rl.amend(smoke_state(7), {"env.reward.damage": 2.0})
    assert state.learner == smoke_state(7).learner and not state.ladder.results.players
    assert advance(state).counters.iteration == 8


CELL = """
import torch, royalelearn as rl
from tests.support import smoke

class Net(torch.nn.Module):
    def __init__(self, config, layout, frame_stack, width):
        super().__init__()
        self.actions, self.trunk = layout.actions, torch.nn.Linear(24, width)
        self.heads = torch.nn.Linear(width, 7 + 4 * layout.actions.cells)

    def forward(self, frames):
        out = self.heads(self.trunk(frames[0]["vector"]))
        return out[:, :5], out[:, 7:].unflatten(1, (4, -1)), out[:, 5], {"guess": out[:, 6]}

def loss(prediction, batch):
    total, metrics = rl.kernels.loss.ppo_loss(prediction, batch)
    miss = batch.mean((prediction.extra["guess"] - batch.target) ** 2)
    return total + miss, metrics | {"mine/miss": miss}
"""


@pytest.mark.slow
def test_a_network_from_a_cell_trains_on_workers_and_only_playing_needs_it_again(tmp_path, invoke):
    def python(text):
        script = f"import sys; sys.path.append({str(ROOT)!r})\n{CELL}{textwrap.dedent(text)}"
        subprocess.run([sys.executable, "-c", script], check=True)

    python("""
        from tests.support import run_new
        own = {"net.kind": Net, "net.args.width": 3, "parts.loss": loss}
        run_new("run", 6, own | {"rollout.executor": "process", "rollout.workers": 1})
    """)
    assert "champion" in invoke("rate", "--run", "run")
    invoke("report", "--run", "run")
    from royalelearn.tools.report import charts, history

    panels = charts.curves([history.read(tmp_path / "run", charts.METRICS)]).axes
    assert "mine/miss" in [axes.get_title() for axes in panels]
    assert "imports=[Net]" in invoke("eval", "run", "noop", code=2)
    python("""
        Net.edited = True
        weights = rl.load_bot("run", imports=[Net]).saved.actor.weights
        assert weights["trunk.weight"].shape == (3, 24)
    """)


def test_evaluate_takes_states_bots_folders_scripts_and_opponents(tmp_path):
    state = smoke_state(1)
    rl.save(state, tmp_path)
    results = [
        rl.evaluate(a, "push", 2, settings=SHORT) for a in (state, rl.load_bot(state), tmp_path)
    ]
    plays = [
        [
            game.episode.sides[game.seat].plays.tolist()
            for game in sorted(r.games, key=lambda g: g.seat)
        ]
        for r in results
    ]
    assert plays[0] == plays[1] == plays[2] and any(plays[0])
    for opponent in (rl.Tactician(), parts.Counting, "tests.parts:Counting"):
        result = rl.evaluate(state, opponent, 2, settings=SHORT)
        assert result.low <= result.score <= result.high and len(result.games) == 2
        assert any(len(game.episode.sides[1 - game.seat].plays) for game in result.games)


def test_two_opponents_of_one_class_each_play_as_themselves():
    eager, idle = (royalegym.RandomLegalOpponent(chance) for chance in (0.0, 1.0))
    for game in rl.evaluate(eager, idle, 2, settings=SHORT).games:
        plays = [len(side.plays) for side in game.episode.sides]
        assert plays[game.seat] > plays[1 - game.seat] == 0


def test_runs_that_differ_in_any_setting_get_different_folders():
    assert identity.run_id(rl.amend(smoke_state(0), {"ppo.epochs": 3})) != identity.run_id(
        smoke_state(0)
    )


def test_masks_that_are_not_royalegyms_are_refused_at_start_up(monkeypatch):
    def without_one_tile(self, state, team, cached=CachedTileParser.action_mask):
        mask = cached(self, state, team).copy()
        mask[np.flatnonzero(mask)[1:2]] = 0
        return mask

    monkeypatch.setattr(CachedTileParser, "action_mask", without_one_tile)
    with pytest.raises(rl.Refusal, match="cached masks are not"):
        rl.init(smoke())


def test_help_is_useful_on_every_public_name_and_config_field():
    assert {"amend", "evaluate", "Tactician"} <= set(dir(rl)) and "loss" in dir(rl.kernels)
    assert all(inspect.getdoc(getattr(rl, name)) for name in dir(rl))
    assert "Passes over each batch." in pydoc.render_doc(type(smoke().experiment.ppo))
    undocumented = [
        f"{path.name}: {node.name}"
        for path in (ROOT / "royalelearn").rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        if not node.name.startswith("_") and not ast.get_docstring(node)
    ]
    assert undocumented == []

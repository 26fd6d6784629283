"""The tree: its stored form, its digest and its diff."""

import pickle
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import royalelearn as rl
from royalelearn import tree
from royalelearn.config import Runtime
from royalelearn.storage import checkpoint, files, formats
from royalelearn.storage.provenance import Origin
from royalelearn.tree import FrozenMap, Node
from tests.support import on_the_engine, smoke_batch, smoke_state

arrays = hnp.arrays(
    st.sampled_from(["bool", "uint8", "int16", "int64", "float16", "float32", "float64"]),
    hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
)
leaves = st.one_of(
    arrays, st.none(), st.booleans(), st.integers(-(2**63), 2**63), st.floats(), st.text(max_size=5)
)
names = st.text("abc_0", min_size=1, max_size=2)


class Holder(Node, frozen=True, kw_only=True):
    value: Any


trees = st.recursive(
    leaves, lambda t: st.lists(t, max_size=3) | st.dictionaries(names, t, max_size=3), max_leaves=8
).map(lambda value: Holder(value=value))


def same(a, b):
    """Equality that knows nothing of the canonical form."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and (a.dtype, a.shape, a.tobytes()) == (
            b.dtype,
            b.shape,
            b.tobytes(),
        )
    ours, theirs = tree.children(a), tree.children(b)
    if ours is None or theirs is None:
        numbers = {type(a), type(b)} == {int, float} and abs(a) < 2**53
        return str(float(a)) == str(float(b)) if numbers else (type(a), str(a)) == (type(b), str(b))
    return (
        type(a) is type(b)
        and list(ours) == list(theirs)
        and all(same(ours[k], theirs[k]) for k in ours)
    )


def changed(leaf):
    if isinstance(leaf, np.ndarray):
        if not leaf.size:
            return np.zeros(1, leaf.dtype)
        data = bytearray(leaf.tobytes())
        data[-leaf.itemsize] ^= 1
        return np.frombuffer(bytes(data), leaf.dtype).reshape(leaf.shape)
    if isinstance(leaf, float):
        return float(np.nextafter(leaf, np.inf))
    return (
        "other"
        if leaf is None or isinstance(leaf, str)
        else type(leaf)(not leaf if isinstance(leaf, bool) else leaf + 1)
    )


def with_leaf(node, path, value):
    """Unlike `with_value`, this lets any value in."""
    if not path:
        return value
    branches = tree.children(node)
    name = max((key for key in branches if f"{path}.".startswith(f"{key}.")), key=len)
    branches[name] = with_leaf(branches[name], path[len(name) + 1 :], value)
    return tuple(branches.values()) if isinstance(node, tuple) else FrozenMap(branches)


@given(trees)
def test_any_tree_comes_back_from_its_stored_form(value):
    with tempfile.TemporaryDirectory() as folder:
        files.write_folder(Path(folder) / "tree", formats.contents(value, "bot", {}))
        loaded = tree.build(formats.read(Path(folder) / "tree")[1], Holder)
    assert same(loaded, value)
    assert rl.digest(loaded) == rl.digest(value)


@given(st.integers(0, 9))
@on_the_engine(5)
def test_save_then_load_is_the_identity(iteration):
    state = smoke_state(iteration)
    with tempfile.TemporaryDirectory() as folder:
        rl.save(state, folder)
        assert same(rl.load(folder), state)
        assert tree.sha256((Path(folder) / "tree.json").read_bytes()) == rl.digest(state)


def test_changing_any_one_leaf_changes_the_digest_and_the_diff_names_it():
    state = smoke_state(6)
    digests = {rl.digest(state)}
    leaves = tree.flatten(state)
    for path, leaf in leaves.items():
        other = with_leaf(state, path, changed(leaf))
        digests.add(rl.digest(other))
        assert [change.path for change in rl.diff(state, other)] == [path]
    assert len(digests) == len(leaves) + 1


@given(trees, trees, st.booleans())
def test_a_diff_is_empty_exactly_when_the_digests_are_equal(a, b, twins):
    b = pickle.loads(pickle.dumps(a)) if twins else b
    assert (not rl.diff(a, b)) == (rl.digest(a) == rl.digest(b)) == same(a, b)


@given(st.dictionaries(names, arrays), st.dictionaries(names, arrays), st.booleans())
def test_maps_of_arrays_are_equal_exactly_when_their_bytes_are(a, b, twins):
    ours, theirs = FrozenMap(a), FrozenMap(pickle.loads(pickle.dumps(a)) if twins else b)
    assert (ours == theirs) == (ours == dict(theirs)) == same(ours, theirs)


@given(st.data(), st.sampled_from([0, 1, 2.5, -1, "auto", "x", None, [1], np.zeros(3), np.nan]))
@on_the_engine(60)
def test_whatever_state_with_value_gives_can_be_loaded(data, value):
    state = smoke_state(5)
    part = data.draw(st.sampled_from(["config", "config.net", "learner", "ladder", "counters"]))
    path = data.draw(st.sampled_from([p for p in tree.flatten(state) if p.startswith(part)]))
    try:
        edited = rl.with_value(state, path, value)
    except rl.Refusal:
        return
    with tempfile.TemporaryDirectory() as folder:
        files.write_folder(Path(folder, "c"), checkpoint.contents(edited, Runtime(), Origin()))
        assert rl.load(Path(folder, "c")) == edited


@pytest.mark.parametrize("make", [smoke_state, smoke_batch, lambda at: rl.plan(smoke_state(at))])
def test_writing_to_any_part_of_a_tree_raises(make):
    def refuses(node):
        if isinstance(node, np.ndarray):
            with pytest.raises(ValueError, match="read-only"):
                node[...] = 0
            with pytest.raises(ValueError, match="WRITEABLE"):
                node.flags.writeable = True
        for name, branch in (tree.children(node) or {}).items():
            with pytest.raises((AttributeError, TypeError)):
                if isinstance(node, Node):
                    setattr(node, name, branch)
                else:
                    node[name if isinstance(node, FrozenMap) else int(name)] = branch
            refuses(branch)

    refuses(make(3))
    refuses(pickle.loads(pickle.dumps(make(3))))


@given(arrays)
def test_a_tree_does_not_change_with_the_array_it_was_given(array):
    holder = Holder(value=array)
    before = rl.digest(holder)
    array.reshape(-1).view(np.uint8)[...] ^= 1
    assert rl.digest(holder) == before

"""Mutation testing: the share of mutmut's mutants that the laws kill, for each module.

python -m benchmarks.mutation            # every module in [tool.mutmut]
python -m benchmarks.mutation loss gate  # only these

`mutmut run` starts pytest for each mutant, and skips decorated functions. Here the laws run once,
and each example is recorded with the functions that it calls. A mutant is swapped into the live
function and meets only those examples, until one fails. Cached runs are not played again, so a
listed law may use one as its input, but never as its expected result. Needs Linux.
"""

import inspect
import re
import resource
import signal
import sys
import time
import warnings
from collections import Counter, defaultdict
from functools import partial, wraps
from importlib import import_module
from itertools import accumulate
from pathlib import Path

import libcst
import psutil
import pytest
from mutmut.configuration import config
from mutmut.mutation.file_mutation import create_mutations

TRIAL_SECONDS = 3
"""A mutant that passes this much of the examples counts as a survivor, so rates err low."""
HANG_SECONDS = 5
SPARE_BYTES = 2**29
"""A mutant may fill a list without end. It gets a MemoryError after this much."""


class Recorder:
    """A pytest plugin that keeps every example of every law, ready to be called again."""

    def __init__(self):
        self.examples = defaultdict(list)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        law, examples = pyfuncitem.obj, self.examples[pyfuncitem.name]
        if not hasattr(law, "hypothesis"):
            names = inspect.signature(law).parameters
            examples.append(partial(law, **{name: pyfuncitem.funcargs[name] for name in names}))
            return (yield)
        body = law.hypothesis.inner_test

        @wraps(body)
        def recording(*args, **kwargs):
            body(*args, **kwargs)
            examples.append(partial(body, *args, **kwargs))

        law.hypothesis.inner_test = recording
        try:
            return (yield)
        finally:
            law.hypothesis.inner_test = body


def examples_by_function(examples):
    """For each code object, the examples that call it, with each law's share of the time alike."""
    found, called = defaultdict(list), set()
    for its_examples in examples.values():
        spent = 0.0
        for example in reversed(its_examples):  # Hypothesis starts with the dullest
            called.clear()
            began = time.process_time()
            sys.settrace(lambda frame, *_: called.add(frame.f_code))
            try:
                example()
            finally:
                sys.settrace(None)
            seconds = time.process_time() - began
            for code in called:
                found[code].append((spent + seconds / 2, seconds, example))
            spent += seconds
    return {code: within_trial(each) for code, each in found.items()}


def within_trial(entries):
    entries = sorted(entries, key=lambda entry: entry[0])
    starts = accumulate((seconds for _, seconds, _ in entries), initial=0)
    timed = zip(starts, entries, strict=False)
    return [example for start, (*_, example) in timed if start < TRIAL_SECONDS]


def text(node):
    return " ".join(libcst.Module([]).code_for_node(node).split())


def mutants(path):
    """For each mutant: the live function, its twin, a description, and whether it is harmless."""
    module = import_module(".".join(path.with_suffix("").parts))
    source = re.sub(r"(?m)^ *@\w.*$", "", path.read_text(encoding="utf-8"))
    tree, mutations, *_ = create_mutations(str(path), source)
    owners = {
        method: getattr(module, node.name.value)
        for node in tree.body
        if isinstance(node, libcst.ClassDef)
        for method in node.body.body
    }
    for mutation in mutations:
        node = mutation.contained_by_top_level_function
        if not isinstance(node, libcst.FunctionDef):
            continue
        name, scope = node.name.value, dict(vars(module))
        live = inspect.getattr_static(owners.get(node, module), name)
        mutated = node.deep_replace(mutation.original_node, mutation.mutated_node)
        code = "from __future__ import annotations\n" + libcst.Module([mutated]).code
        try:
            exec(code, scope)
        except SyntaxError:
            continue
        line = mutation.source_span.start_line if mutation.source_span else name
        change = difference(text(mutation.original_node), text(mutation.mutated_node))
        is_harmless = without_strict(mutated) == without_strict(node)
        function = inspect.unwrap(getattr(live, "fget", live))
        yield function, scope[name], f"{path}:{line}: {change}", is_harmless


def without_strict(node):
    """A `zip` that stops checking its lengths can fail no law. It counts as a survivor, untried."""
    return re.sub(r"strict=\w+,?|\s", "", text(node))


def difference(before, after):
    differs = (at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b)
    start = max(0, next(differs, 0) - 30)
    return f"{before[start : start + 70]}  ->  {after[start : start + 70]}"


def swap(one, other):
    for part in ("__code__", "__defaults__", "__kwdefaults__"):
        held = getattr(one, part)
        setattr(one, part, getattr(other, part))
        setattr(other, part, held)


def hung(*_):
    raise TimeoutError


def any_fails(examples):
    """The example that fails moves to the front, to meet the next mutant."""
    for at, example in enumerate(examples):
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            example()
        except (Exception, pytest.fail.Exception):
            examples.insert(0, examples.pop(at))
            return True
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return False


def main(names):
    began, settings, recorder = time.monotonic(), config(), Recorder()
    if pytest.main(
        ["-q", "--assert=plain", *settings.pytest_add_cli_args_test_selection], [recorder]
    ):
        sys.exit("The laws must pass before anything is mutated.")
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, hung)
    callers, killed, total = examples_by_function(recorder.examples), Counter(), Counter()
    most = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    paths = sorted(path for pattern in settings.only_mutate for path in Path().glob(pattern))
    for path in paths:
        if any(map(path.match, settings.do_not_mutate)) or (names and path.stem not in names):
            continue
        for live, mutant, description, is_harmless in mutants(path):
            examples = callers.get(live.__code__, [])
            swap(live, mutant)
            is_killed = not is_harmless and any_fails(examples)
            swap(live, mutant)
            total[path.stem] += 1
            killed[path.stem] += is_killed
            if not is_killed:
                print("survived" if examples else "not reached", description, flush=True)
        print(f"{path}: {killed[path.stem]} of {total[path.stem]} killed", flush=True)
    for examples in recorder.examples.values():
        examples[-1]()  # no mutant has left anything behind that fails a law by itself
    killed["all"], total["all"] = killed.total(), total.total()
    for name, count in total.items():
        print(f"{name:12} {killed[name]:5} of {count:5} {killed[name] / count:7.1%}")
    print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Write the pages that come from the source: python run.py tool python docs/generate.py"""

import ast
import json
from pathlib import Path

from msgspec import Struct, structs

from royalelearn import config
from royalelearn.config.fields import field_docs
from royalelearn.kernels.alarms import ALARMS
from royalelearn.kernels.metrics import METRICS, POPULATIONS

DOCS = Path(__file__).parent
ROOT = DOCS.parent

MEANINGS = {
    (cls, name): meaning
    for module in (config.experiment, config.runtime)
    for cls, name, meaning in field_docs(module)
}

SCHEDULES = """\
## Schedules

Learning rates, entropy bonuses, gamma and the weights of `warm_start` take a number or a schedule.
One follows `counter`, which is `"env_steps"` unless it is set to `"timesteps"` or
`"iteration"`, and holds its last value at the end.

```toml
[ppo]
learning_rate = { kind = "geometric", start = 0.002, end = 0.0002, over = 10_000_000 }
entropy_tile = { kind = "linear", start = 0.02, end = 0.005, over = 500, counter = "iteration" }
gamma = { kind = "piecewise", points = [[0, 0.99], [5_000_000, 0.997]] }
entropy_wait = { kind = "constant", value = 0.001 }
```
"""


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def keys(part, defaults, prefix=""):
    for name, value in structs.asdict(part).items():
        if prefix + name in defaults:
            default = defaults[prefix + name]
            shown = "" if default is None else f"`{json.dumps(default)}`"
            yield f"`{prefix}{name}`", shown, MEANINGS[type(part), name]
        elif isinstance(value, Struct):
            yield from keys(value, defaults, f"{prefix}{name}.")


def config_page():
    usual, heads = config.Config(), ["Key", "Default", "Meaning"]
    experiment, runtime = (
        table(heads, keys(part, config.settings(usual)))
        for part in (usual.experiment, usual.runtime)
    )
    return (
        f"# Config\n\n## Keys that change a run's bytes\n\n{experiment}\n"
        f"## Keys that do not\n\n{runtime}\n{SCHEDULES}"
    )


def metrics_page():
    metrics = table(
        ["Metric", "Unit", "Over", "Meaning"], ([f"`{n}`", *m] for n, m in METRICS.items())
    )
    alarms = [
        [f"`{name}`", "halts" if a.halts else "warns", a.patience, a.meaning, a.advice]
        for name, a in ALARMS.items()
    ]
    return (
        "# Metrics and alarms\n\n`metrics.jsonl` has a row for each iteration. What an iteration "
        f"did not measure is absent from it.\n\n{metrics}\n"
        f"## Populations\n\n{table(['Over', 'Is'], POPULATIONS.items())}\n"
        "## Alarms\n\nAn alarm trips when its condition has held for some iterations running, and "
        "is written to `alarms.jsonl`.\n`alarms.ignore` turns any but `non_finite` off.\n\n"
        + table(["Alarm", "Effect", "Iterations", "Means that", "Try"], alarms)
    )


def laws_page():
    page = (
        "# The laws\n\n`properties/` is the specification. Its examples are seeded and few in "
        "`python run.py test`.\nAdd `properties --hypothesis-profile deep` for twenty times as "
        "many, drawn afresh.\n"
    )
    for path in sorted((ROOT / "properties").glob("test_*.py")):
        module = ast.parse(path.read_text())
        for node in module.body:
            if getattr(node, "name", "").startswith("test_"):
                name = node.name.removeprefix("test_").replace("_", " ").capitalize()
                meaning = " ".join((ast.get_docstring(node) or "").split())
                page += f"- **{name}.** {meaning}".rstrip() + "\n"
    return page


PAGES = {"config.md": config_page, "metrics.md": metrics_page, "laws.md": laws_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8", newline="\n")

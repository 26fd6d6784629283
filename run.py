"""Install royalelearn beside this file if need be, and run it. Any Python 3.8+ can start this.

python run.py train       any royalelearn command
python run.py install ray an optional extra
python run.py test        the tests, with any pytest arguments
python run.py tool ruff   any other program of the development environment
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent


def program(environment, name):
    if os.name == "nt":
        return str(HERE / environment / "Scripts" / f"{name}.exe")
    return str(HERE / environment / "bin" / name)


def install(for_development, extras=()):
    """uv goes into a folder of its own. It finds or fetches Python 3.12 and fills `.venv`."""
    if not Path(program(".uv", "uv")).exists():
        venv.create(HERE / ".uv", with_pip=True, clear=True)
        subprocess.check_call([program(".uv", "python"), "-m", "pip", "install", "-q", "uv"])
    first_time = not Path(program(".venv", "royalelearn")).exists()
    command = [program(".uv", "uv"), "sync", "--inexact", "--compile-bytecode"]
    command += ["--all-extras"] if for_development else ["--no-dev"]
    command += [f"--extra={extra}" for extra in extras]
    environment = {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"}
    subprocess.check_call(command + ([] if first_time else ["-q"]), cwd=HERE, env=environment)


def main(arguments):
    if arguments[:1] == ["install"]:
        return install(for_development=False, extras=arguments[1:])
    if arguments[:1] == ["test"]:
        os.chdir(HERE)
        name, *rest = "pytest", "-n", "0" if "slow" in arguments else "2", *arguments[1:]
    else:
        name, *rest = arguments[1:] if arguments[:1] == ["tool"] else ["royalelearn", *arguments]
        python = Path(sys.executable).stem
        python = python if shutil.which(python) else sys.executable
        os.environ["ROYALELEARN_COMMAND"] = json.dumps([python, sys.argv[0]])
    install(for_development=name != "royalelearn")
    command = [program(".venv", name), *rest]
    if os.name != "nt":
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: None)  # the child hears Ctrl-C too, and saves
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

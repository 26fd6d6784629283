"""Install royalelearn beside this file if need be, and run it. Any Python 3.8+ can start this.

python run.py train       any royalelearn command
python run.py install ray an optional extra, or with "torch" the build that suits this machine
python run.py test        the tests, with any pytest arguments
python run.py tool ruff   any other program of the development environment
"""

import json
import os
import platform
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


def python_wanted(system, machine):
    """What to ask uv for. It exits, before any download, where torch has no build."""
    if (system, machine) == ("Darwin", "x86_64"):
        sys.exit(
            "royalelearn runs on Linux, on Windows, and on Macs with Apple silicon, since torch "
            "has no build for Intel Macs. On Apple silicon, start this with a native Python."
        )
    # Windows on ARM has no torch of its own, and runs x86-64 programs.
    return "cpython-3.12-windows-x86_64" if (system, machine) == ("Windows", "ARM64") else "3.12"


def install(for_development, extras=()):
    """uv goes into a folder of its own. It finds or fetches Python 3.12 and fills `.venv`.

    What is there already stays if it will do, such as a CUDA build of torch.
    """
    python = python_wanted(platform.system(), platform.machine())
    if not Path(program(".uv", "uv")).exists():
        venv.create(HERE / ".uv", with_pip=True, clear=True)
        subprocess.check_call([program(".uv", "python"), "-m", "pip", "install", "-q", "uv"])
    if not Path(program(".venv", "python")).exists():
        uv("venv", "--python", python, "--allow-existing", ".venv")
    command = ["pip", "install", "--python", program(".venv", "python"), "--compile-bytecode"]
    command += ["--editable", ".", "--requirements", "pyproject.toml"]
    command += ["--all-extras", "--group", "dev"] if for_development else []
    command += [f"--extra={extra}" for extra in extras if extra != "torch"]
    if "torch" in extras:
        command += ["--torch-backend", "auto", "--reinstall-package", "torch"]
    # The project's list of packages, as it was when they were last installed.
    done = HERE / ".venv" / ("installed-for-development" if for_development else "installed")
    wanted = (HERE / "pyproject.toml").read_bytes() + os.fsencode(HERE)
    if extras or not done.exists() or done.read_bytes() != wanted:
        uv(*command)
        done.write_bytes(wanted)


def uv(*arguments):
    if code := subprocess.call([program(".uv", "uv"), *arguments], cwd=HERE):
        sys.exit(code)


def main(arguments):
    if arguments[:1] == ["install"]:
        return install(for_development=False, extras=arguments[1:])
    if arguments[:1] == ["test"]:
        os.chdir(HERE)
        # Quick tests of one file share cached runs, and slow ones are better spread out.
        spread = ["--dist=worksteal"] if "slow" in arguments else []
        name, *rest = "pytest", "-n", "2", *spread, *arguments[1:]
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

"""Sets loanwood up in `.venv`, with the tested versions, on a machine that has only Python. Then runs it.

python start.py run [...]     any loanwood command
python start.py test [...]    the tests
python start.py lint          ruff, mypy and import-linter
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")


def call(*command: str | Path, folder: Path | None = ROOT) -> None:
    if status := subprocess.call(command, cwd=folder):
        sys.exit(status)


def install(extras: str = "") -> None:
    done = ROOT / ".venv" / f"installed{extras}"
    wanted = (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes() + bytes(ROOT)
    if done.exists() and done.read_bytes() == wanted:
        return
    print("Installing loanwood and its libraries into .venv ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    call(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    pinned = ["--quiet", "--compile-bytecode", "--constraints", "constraints.txt"]
    call(PYTHON, "-m", "uv", "pip", "install", *pinned, "--python", PYTHON, "--editable", f".{extras}")
    done.write_bytes(wanted)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("loanwood needs Python 3.11 or later.")
    if arguments[:1] == ["test"]:
        install("[test]")
        call(PYTHON, "-m", "pytest", "--numprocesses=2", "--dist=loadfile", *arguments[1:])
    elif arguments == ["lint"]:
        install("[test,lint]")
        os.environ["PYTHONPATH"] = "src"
        for tool, *options in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]):
            call(PROGRAMS / tool, *options)
    else:
        install()
        call(PROGRAMS / "loanwood", *arguments, folder=None)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)

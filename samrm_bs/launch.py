"""Start this installation's Python again, later or elsewhere, whatever the environment has become."""

import os
import shlex
import site
import subprocess
import sys

_PATHS = ("SAMRM_CONFIG", "SAMRM_HOME")  # may be relative to the folder that we leave


def python_command(module: str) -> list[str]:
    """Return a command that calls the module's main(), deaf to PYTHON* variables and the working directory."""
    steps = ["import site, sys"]
    if site.ENABLE_USER_SITE and site.getusersitepackages() in sys.path:
        steps.append(f"site.addsitedir({site.getusersitepackages()!a})")
    # An environment module may have provided this package, so its folders are searched, but last.
    if extra := [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(":") if folder]:
        steps.append(f"sys.path += {extra!a}")
    return [sys.executable, "-I", "-c", "; ".join([*steps, f"from {module} import main", "main()"])]


def library_line() -> str:
    """Return the line of /bin/sh that gives our Python the shared libraries that it has now."""
    path = os.environ.get("LD_LIBRARY_PATH")
    return f"export LD_LIBRARY_PATH={shlex.quote(path)}\n" if path else "unset LD_LIBRARY_PATH\n"


def start_detached(arguments: list[str], log_path: str, config: str | None = None) -> subprocess.Popen[bytes]:
    """Run `samrm ARGUMENTS` so that neither Ctrl-C nor logging out ends it. `config` replaces the user's own file."""
    paths = {name: os.path.abspath(os.environ[name]) for name in _PATHS if os.environ.get(name)}
    with open(log_path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
        return subprocess.Popen(
            [*python_command("samrm_bs.cli"), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=os.environ | paths | ({"SAMRM_CONFIG": config} if config else {}),
            start_new_session=True,
        )

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from support import FAULT


class Started:
    """A command that runs in the background, in a process group of its own."""

    def __init__(self, folder, arguments, env):
        self.folder = folder
        with open(folder / "stderr.log", "w") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=folder,
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"} | env,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                start_new_session=True,
                # A shell starts a background job with Ctrl-C ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def report_once(self, name, is_wanted):
        """Reads a report until it is the wanted one. It must be whole each time."""
        deadline, path = time.monotonic() + 120, self.folder / name
        while not (path.exists() and is_wanted(report := json.loads(path.read_text()))):
            assert time.monotonic() < deadline, (self.folder / "stderr.log").read_text()
            time.sleep(0.05)
        return report

    def end(self):
        """Waits for the command. Returns its status and its standard error."""
        status, stderr = self.process.wait(120), (self.folder / "stderr.log").read_text()
        assert FAULT not in stderr
        assert "report may be incomplete" not in stderr
        return status, stderr


@pytest.fixture
def start(tmp_path):
    """Like `cli`, for any Python command, and without waiting for its end."""
    commands = []

    def start_command(*arguments, env=None, **scripts):
        for name, code in scripts.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(code).lstrip())
        commands.append(Started(tmp_path, arguments, env or {}))
        return commands[-1]

    yield start_command
    for each in commands:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(each.process.pid, signal.SIGKILL)
        each.process.stdout.close()
        each.process.wait()

import subprocess
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def uvmctl(tmp_path):
    """Runs the command line in an empty folder."""

    def run(*arguments, input=""):
        command = [sys.executable, "-m", "uvmctl", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, input=input, capture_output=True, text=True)

    return run

"""Running the command line in a process of its own."""

import json
import subprocess
import sys

REPORT_IMPORTS = """
import atexit, sys
atexit.register(lambda: print("imported:", *{name.partition(".")[0] for name in sys.modules}, file=sys.stderr))
from fpkd.cli import main
main()
"""


class Ran:
    def __init__(self, *arguments, status=0):
        done = subprocess.run(
            [sys.executable, "-c", REPORT_IMPORTS, *map(str, arguments)], capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        self.out = done.stdout
        self.err, _, imported = done.stderr.rpartition("imported:")
        self.imported = set(imported.split())

    @property
    def json(self):
        return json.loads(self.out)

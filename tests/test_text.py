import json
import subprocess
import sys

from rrlab.text import command_line


def test_this_systems_shell_reads_a_command_as_it_was_meant():
    words = ["--ptx=C:\\games\\a.dll", "my port", "C:\\my folder\\", "it's", "a&b|c>d", "(4,3)", 'a "b"', "", "é"]
    line = command_line([sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *words])
    assert json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout) == words


def test_powershell_is_given_nothing_to_evaluate(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line(["C:\\a", "$(b)", "`n", '\u201d;"']) == 'C:\\a "`$(b)" "``n" "`\u201d;"""'

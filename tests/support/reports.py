"""Reading a report as a recipient could, with a parser that is not rrlab's."""

import base64
import gzip
import json
from html.parser import HTMLParser

from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.shell import words_of


class Report(HTMLParser):
    """`text` is what shows, `models` are the views' traits, and `everything` is all that the file holds, unpacked."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.models, self.commands, self._texts, self._blobs = [], [], [], [], []
        source = path.read_text(encoding="utf-8")
        self.feed(source)
        self.text = "\n".join(self._texts)
        self.everything = b"\n".join([source.encode(), self.text.encode(), *self._blobs])

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if packed := dict(attrs).get("data-model"):
            self._blobs.append(gzip.decompress(base64.b64decode(packed)))
            self.models.append(json.loads(self._blobs[-1], object_hook=self._decoded))

    def handle_data(self, data):
        if self.tags and self.tags[-1] not in ("script", "style"):
            self._texts.append(data)
            self.commands += [data] * (self.tags[-1] == "pre" and bool(data.strip()))

    def _decoded(self, value):
        if "$bytes" not in value:
            return value
        self._blobs.append(base64.b64decode(value["$bytes"]))
        return self._blobs[-1]


def report_of(subject, folder, **options):
    return Report(rrlab.report(subject, folder / "report.html", **options))


def command(*words, status):
    result = CliRunner().invoke(main, ["report", *map(str, words)], catch_exceptions=False)
    assert "Traceback" not in result.output
    assert result.exit_code == status, result.output
    return result


def filled_in(report, paths, index=-1):
    """The words of a report's command after `rrlab`, with a path for each placeholder. All must be explained."""
    words = words_of(report.commands[index])
    assert words[0] == "rrlab"
    assert set(paths) <= set(report.text.splitlines())
    parts = (word.rpartition("=") for word in words[1:])
    return [f"{start}{sign}{paths.get(name, name)}" for start, sign, name in parts]


def reproduced(report, folder, status, index=-1, **paths):
    """The verdict that the report's own command gives."""
    name, *words = filled_in(report, paths, index)
    assert name == "report"
    return json.loads(command(*words, "--out", folder / "again.html", "--json", status=status).stdout)["verdict"]

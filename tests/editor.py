"""A bare client of a `canc lsp` process. It uses no LSP library, and fails on any output that is not a message."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

CURSOR = "‸"
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Editor:
    def __init__(self, folder, encoding="utf-16"):
        self.folder, self._encoding, self._numbers = folder, encoding, itertools.count(1)
        self._texts, self._versions, self._published = {}, {}, {}
        self.log = folder / f"{encoding}.stderr"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("canc"), "lsp"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        capabilities = {
            "general": {"positionEncodings": [encoding]},
            "textDocument": {"completion": {"completionItem": {"snippetSupport": encoding == "utf-16"}}},
        }
        self.request("initialize", {"processId": None, "rootUri": None, "capabilities": capabilities})
        self.notify("initialized", {})

    def leave(self):
        self.request("shutdown", None)
        self.notify("exit", None)
        rest, _ = self.process.communicate(timeout=30)
        assert (self.process.returncode, rest, self.log.read_text()) == (0, b"", "")

    def notify(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def request(self, method, params):
        self.notify(method, params, id=(number := next(self._numbers)))
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, (message, params, self._texts)
        return message["result"]

    def write(self, text, name="a.canspec"):
        """Make this the unsaved text of a file, which later calls are about."""
        self.uri = uri = (self.folder / name).as_uri()
        self._versions[uri] = version = next(self._numbers)
        document = {"uri": uri, "version": version}
        if uri in self._texts:
            self.notify("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
        else:
            self.notify("textDocument/didOpen", {"textDocument": document | {"languageId": "canspec", "text": text}})
        self._texts[uri] = text

    def ask(self, method, **params):
        return self.request(f"textDocument/{method}", {"textDocument": {"uri": self.uri}, **params})

    def at(self, method, marked, name="a.canspec"):
        """Write a text, and ask about the place of the CURSOR in it."""
        self.write(marked.replace(CURSOR, ""), name)
        return self.ask(method, position=self.position(marked.index(CURSOR)))

    def diagnostics(self, again=False):
        """Of the text as last written. With `again`, the next to arrive."""
        if again:
            del self._published[self.uri]
        while self._published.get(self.uri, {}).get("version") != self._versions[self.uri]:
            self._receive()
        return self._published[self.uri]["diagnostics"]

    def position(self, offset):
        *above, own = re.split("\r\n|\r|\n", self._texts[self.uri][:offset])
        codec, size = _CODECS[self._encoding]
        return {"line": len(above), "character": len(own.encode(codec, "surrogatepass")) // size}

    def offsets(self, range):
        """It fails on a position that is outside the text or inside a character."""
        text, (codec, size) = self._texts[self.uri], _CODECS[self._encoding]
        starts = [0, *(ending.end() for ending in re.finditer("\r\n|\r|\n", text))]
        found = []
        for position in (range["start"], range["end"]):
            line = re.match("[^\r\n]*", text[starts[position["line"]] :])[0].encode(codec, "surrogatepass")
            assert position["character"] * size <= len(line)
            ahead = line[: position["character"] * size].decode(codec, "surrogatepass")
            found.append(starts[position["line"]] + len(ahead))
        assert found[0] <= found[1]
        return found

    def text_in(self, range):
        return self._texts[self.uri][slice(*self.offsets(range))]

    def edited(self, edit):
        (start, end), text = self.offsets(edit["range"]), self._texts[self.uri]
        return text[:start] + edit["newText"] + text[end:]

    def _receive(self):
        headers = {}
        while (line := self.process.stdout.readline()) != b"\r\n":
            name, _, value = line.partition(b": ")
            assert name in (b"Content-Length", b"Content-Type"), (line, self.log.read_text())
            headers[name] = value
        message = json.loads(self.process.stdout.read(int(headers[b"Content-Length"])))
        if "method" in message:
            assert message["method"] == "textDocument/publishDiagnostics", message
            self._published[message["params"]["uri"]] = message["params"]
        return message

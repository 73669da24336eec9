"""The book's MyST as plain Markdown, for Colab, Kaggle, VS Code and GitHub."""

import posixpath
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from IPython import get_ipython

_BOX = re.compile(
    r"(?m)^(?P<indent> *)(?P<fence>:{3,})\{(?P<kind>[\w:-]+)\} *(?P<title>.*)\n"
    r"(?P<options>(?: *:[\w-]+:.*\n)*)(?P<body>(?s:.*?))^ *(?P=fence) *$"
)
_INLINE = re.compile(
    r"\{(?P<role>[\w:]+)\}`(?:(?P<words>[^`]+?)\s*<)?(?P<label>[^`<>]+)>?`"
    r"|(?P<code>```(?s:.*?)```|`[^`]+`|\\\$)"
    r"|(?P<math>\$\$[^$]+\$\$|\$[^$]+\$)"
    r"|\]\((?![a-z]+:)(?P<path>[^)#\s]*)(?:#(?P<anchor>[^)\s]+))?\)"
)
_TARGET = re.compile(r"(?m)^\([\w-]+\)=\n")
_UNFRAMED = ("container", "div", "table")


@dataclass(frozen=True)
class Page:
    """One page of the site. `labels` gives a label's name, such as "Theorem 3", and the page that has it."""

    site: str
    name: str
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def plain(self, text: str) -> str:
        """Boxes become quotations or folds, and references become links to the site."""
        return _BOX.sub(self._box, _INLINE.sub(self._inline, _TARGET.sub("", text)))

    def convert_outputs(self) -> None:
        """From here on, the kernel displays plain Markdown."""

        def convert(message: dict[str, Any]) -> dict[str, Any]:
            data = message["content"].get("data", {})
            if "text/markdown" in data:
                data["text/markdown"] = self.plain(data["text/markdown"])
            return message

        publisher = get_ipython().display_pub
        publisher.unregister_hook(getattr(publisher, "jumpboard_hook", None))  # the cell may run again
        publisher.register_hook(convert)
        publisher.jumpboard_hook = convert

    def _label(self, label: str) -> Sequence[str]:
        return self.labels.get(label, ("", self.name))

    def _address(self, page: str, anchor: str | None) -> str:
        return f"{self.site}{page}.html" + (f"#{anchor}" if anchor else "")

    def _inline(self, match: re.Match[str]) -> str:
        if match["code"]:
            return match[0]
        if match["math"]:  # on one line, or a quotation's ">" would end up inside it
            return " ".join(match[0].split())
        if match["role"]:
            name, page = self._label(match["label"])
            words = match["words"] or name or match["label"]
            return f"[{words}]({self._address(page, match['label'])})" if "ref" in match["role"] else words
        if not match["path"]:
            return f"]({self._address(self._label(match['anchor'])[1], match['anchor'])})"
        path = posixpath.normpath(posixpath.join(posixpath.dirname(self.name), match["path"]))
        return f"]({self._address(posixpath.splitext(path)[0], match['anchor'])})"

    def _box(self, match: re.Match[str]) -> str:
        options = dict(re.findall(r":([\w-]+): *(.*)", match["options"]))
        body = _BOX.sub(self._box, textwrap.dedent(match["body"])).strip()
        title = self._title(
            match["kind"].removeprefix("prf:"), match["title"].strip(), options.get("label", "")
        )
        if match["kind"] in _UNFRAMED:
            box = body
        elif match["kind"] == "dropdown" or "dropdown" in options.get("class", ""):
            box = f"<details><summary><b>{title}</b></summary>\n\n{body}\n\n</details>"
        else:
            box = textwrap.indent(f"**{title}**\n\n{body}", "> ", lambda _: True)
        return "\n" + textwrap.indent(box, match["indent"]) + "\n"

    def _title(self, kind: str, title: str, label: str) -> str:
        if kind in ("admonition", "dropdown"):
            return title
        if kind == "solution":  # whose title is its exercise's label
            return f"Solution to {self._label(title)[0] or 'the exercise'}"
        name = self._label(label)[0] or kind.capitalize()
        return f"{name} ({title})" if title else name

"""Time the package beside other tools, and print each benchmark's table."""

import argparse
import importlib
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks.timing import HEADER, rows
from jumpboard.lab.provenance import commit, device_name
from jumpboard.lab.seeding import seeded

PAGE = Path(__file__).resolve().parents[1] / "book" / "reference" / "speed.md"
DEVICES = dict.fromkeys(("trainer", "growth"), ("cpu", "cuda")) | dict.fromkeys(
    ("contests", "sampler", "margin"), ("cpu",)
)


def table(name: str, device: str, rounds: int, toy: bool) -> str:
    races = importlib.import_module(f"benchmarks.{name}").races
    with seeded(0), threadpool_limits(1):
        lines = [line for race in races(device, toy) for line in rows(race.task, race.seconds(rounds))]
    machine = f"{device_name(torch.device(device))}, PyTorch {torch.__version__}"
    return "\n".join([*HEADER, *lines, "", f"*{rounds} rounds on {machine}, at commit `{commit()}`.*"])


def with_table(page: str, name: str, device: str, text: str) -> str:
    """Replace what stands between the page's two comments for this benchmark."""
    return re.sub(
        rf"(?s)(<!-- {name} on {device} -->).*?(<!-- end -->)", lambda m: f"{m[1]}\n\n{text}\n\n{m[2]}", page
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=DEVICES)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    use = parser.add_mutually_exclusive_group()
    use.add_argument("--toy", action="store_true", help="only try the code")
    use.add_argument("--write", action="store_true", help="put the tables into the reference")
    options = parser.parse_args(argv)
    if options.rounds < 2:
        parser.error("An interval needs at least two rounds.")
    if any(options.device not in DEVICES[name] for name in options.names):
        parser.error("Only trainer and growth run on a GPU. Leave out --device for the others.")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU. Leave out --device.")
    for name in options.names:
        text = table(name, options.device, options.rounds, options.toy)
        print(text, end="\n\n", flush=True)
        if options.write:
            page = with_table(PAGE.read_text(encoding="utf-8"), name, options.device, text)
            PAGE.write_text(page, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()

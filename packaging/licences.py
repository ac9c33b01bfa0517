"""Prints the licences of the crates in `cargo tree`, which it reads, and of the libraries that src/ embeds."""

import os
import sys
from pathlib import Path

registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry" / "src"
users: dict[str, list[str]] = {}


def note(user: str, files: list[Path]) -> None:
    for file in files:
        if file.is_file() and any(word in file.name.upper() for word in ("LICEN", "COPYING", "NOTICE")):
            users.setdefault(file.read_text(errors="replace").strip(), []).append(user)


for crate in sorted({line.strip().removesuffix(" (*)") for line in sys.stdin if not line.startswith("labharness ")}):
    print(crate)
    name, version = crate.split()[:2]
    note(name, sorted(registry.glob(f"*/{name}-{version[1:]}/*")))
for embedded in sorted(Path("src").rglob("*")):
    note(str(embedded), [embedded])
for text, names in users.items():
    print(f"\n==== {', '.join(dict.fromkeys(names))}\n\n{text}")

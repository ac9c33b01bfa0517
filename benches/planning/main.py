"""Times the planner beside llama.cpp, on the same model, prompts and requests: main.py LABHARNESS CASES CACHE"""

import json
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from peer import Peer

RIGS = {"furnace-process": "cvd-furnace", "bench-process": "wet-bench", "electrical-test": "iv-bench"}
DECODED_TOKENS = 32


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_bytes(pid: int | str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def evaluate(labharness: str, cases: str, saved: Path) -> tuple[list[dict[str, Any]], int]:
    """Each case's outcome, and the peak memory of the model's process."""
    run = subprocess.Popen(
        [labharness, "--site", saved.parent, "eval", cases, "--save", saved], stdout=subprocess.DEVNULL
    )
    peak = 0
    while run.poll() is None:
        try:
            lists = Path(f"/proc/{run.pid}/task").glob("*/children")
            peak = max([peak, *(peak_bytes(pid) for children in lists for pid in children.read_text().split())])
        except (OSError, IndexError):
            pass  # It has just ended.
        time.sleep(0.2)
    if run.returncode != 0:
        raise RuntimeError("labharness eval failed")
    return json.loads(saved.read_text())["outcomes"], peak


def own_rates(labharness: str, chat: list[dict[str, str]]) -> tuple[float, float]:
    """Tokens a second, in reading a prompt and then one at a time."""
    command = [labharness, "model", "serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as model:

        def rate(chat: list[dict[str, str]], replies: list[str]) -> float:
            assert model.stdin and model.stdout
            tokens, began = 0, time.perf_counter()
            for reply in replies:
                question = {"chat": chat, "reply": reply, "options": [" yes", " no"], "guess": ""}
                print(json.dumps(question), file=model.stdin, flush=True)
                tokens += int(json.loads(model.stdout.readline())["chose"]["tokens"])
            return tokens / (time.perf_counter() - began)

        rate([{"role": "user", "text": "Load the model."}], [""])
        return rate(chat, [""]), rate(chat, [" a" * (count + 1) for count in range(DECODED_TOKENS)])


def written(steps: list[dict[str, Any]], skills: dict[str, Any]) -> str:
    """As the prompt's examples write them."""
    lines = []
    for step in steps:
        params = skills[step["skill"]].get("params", {})
        arguments = (f"{value:g} {params[name]['unit']}" for name, value in step.get("args", {}).items())
        lines.append(f"{step['skill']}({', '.join(arguments)})\n")
    return "".join(lines)


def main() -> None:
    labharness, cases, cache = sys.argv[1:]
    peer = Peer(Path(cache))
    seconds: dict[str, list[float]] = {"ours": [], "theirs": []}
    rates: dict[str, list[tuple[float, float]]] = {name: [] for name in seconds}
    with tempfile.TemporaryDirectory() as scratch:
        outcomes, peak = evaluate(labharness, cases, Path(scratch, "run.json"))
        for capability, rig in RIGS.items():
            site = Path(scratch, rig)
            output_of(labharness, "--site", site, "init", rig, "--simulated")
            prompt = output_of(labharness, "--site", site, "plan", "--capability", capability, "--prompt", "--json")
            chat, skills = json.loads(prompt)["chat"], tomllib.loads((site / "skills.toml").read_text())["skills"]
            rates["ours"].append(own_rates(labharness, chat))
            rates["theirs"].append((peer.read_prompt(chat), peer.decode_rate(DECODED_TOKENS)))
            # The first has had to read the prompt.
            for outcome in [it for it in outcomes if it["capability"] == capability][1:]:
                if outcome["steps"]:
                    seconds["ours"].append(outcome["seconds"])
                    seconds["theirs"].append(peer.write(outcome["intent"], written(outcome["steps"], skills)))
    figures: dict[str, object] = {"peak_gb": peak / 1e9}
    for name, times in seconds.items():
        prefill, decode = (median(kind) for kind in zip(*rates[name]))
        p90_s = quantiles(times, n=10)[-1]
        figures[name] = {"prefill": prefill, "decode": decode, "median_s": median(times), "p90_s": p90_s}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

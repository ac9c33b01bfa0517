"""llama.cpp, writing steps that are already known, a token at a time as it would if it chose them."""

import os
import time
import tomllib
from pathlib import Path

import llama_cpp
from checkpoint import quantize
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

CATALOGUE = Path(__file__).parents[2] / "src/model/catalogue.toml"

SILENCE = llama_cpp.llama_log_callback(lambda *_: None)


class Peer:
    def __init__(self, cache: Path) -> None:
        llama_cpp.llama_log_set(SILENCE, None)
        weights, tokenizer = cache / "smollm3-3b-q4_0.gguf", cache / "tokenizer.json"
        if not weights.exists():
            pinned = tomllib.loads(CATALOGUE.read_text())["smollm3-3b"]
            files = list(pinned["files"])
            snapshot_download(pinned["repository"], revision=pinned["revision"], allow_patterns=files, local_dir=cache)
            quantize(cache, weights)
            for shard in cache.glob("*.safetensors"):
                shard.unlink()
        self.tokenizer = Tokenizer.from_file(str(tokenizer))
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(weights), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 3072, os.cpu_count(), os.cpu_count()
        self.context = llama_cpp.llama_init_from_model(model, settings)
        self.prompt_tokens = 0

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def run(self, tokens: list[int]) -> None:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(array, len(tokens))) != 0:
            raise RuntimeError("llama.cpp failed to decode")
        llama_cpp.llama_synchronize(self.context)

    def forget_from(self, position: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), 0, position, -1)

    def read_prompt(self, chat: list[dict[str, str]]) -> float:
        """Caches it, and gives the tokens read a second."""
        opening = {role: f"<|im_start|>{role}\n" for role in ("system", "user", "assistant")}
        opening["assistant"] += "<think>\n\n</think>\n"
        turns = "".join(f"{opening[turn['role']]}{turn['text']}<|im_end|>\n" for turn in chat)
        tokens = self.encode(turns + opening["assistant"])
        self.forget_from(0)
        self.prompt_tokens, began = len(tokens), time.perf_counter()
        self.run(tokens)
        return len(tokens) / (time.perf_counter() - began)

    def write(self, request: str, steps: str) -> float:
        """The seconds that it takes to read the request and write the steps."""
        self.forget_from(self.prompt_tokens)
        began = time.perf_counter()
        self.run(self.encode(f"# {request}\n"))
        for token in self.encode(steps):
            self.run([token])
        return time.perf_counter() - began

    def decode_rate(self, tokens: int) -> float:
        self.forget_from(self.prompt_tokens)
        token, began = self.encode(" a"), time.perf_counter()
        for _ in range(tokens):
            self.run(token)
        return tokens / (time.perf_counter() - began)

"""Turns the default model's checkpoint into llama.cpp's Q4_0, with llama.cpp's own quantiser and no PyTorch."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np


def tensors(checkpoint: Path) -> Iterator[tuple[str, Any]]:
    """Each as the raw halves of its bfloat16 values."""
    for shard in sorted(checkpoint.glob("*.safetensors")):
        with shard.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            index = json.loads(file.read(length))
        index.pop("__metadata__", None)
        for name, entry in index.items():
            yield name, np.memmap(shard, np.uint16, "r", 8 + length + entry["data_offsets"][0], tuple(entry["shape"]))


def write_whole(checkpoint: Path, to: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(to, "smollm3")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    for name, halves in tensors(checkpoint):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs, where the checkpoint pairs a head's two halves.
            halves = halves.reshape(count, 2, -1, halves.shape[1]).swapaxes(1, 2).reshape(halves.shape)
        own_name = names.get_name(name, try_suffixes=[".weight"])
        if halves.ndim == 1:
            writer.add_tensor(own_name, (halves.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(own_name, halves.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(checkpoint: Path, to: Path) -> None:
    with tempfile.TemporaryDirectory(dir=to.parent) as scratch:
        whole, draft = Path(scratch, "whole.gguf"), Path(scratch, "draft.gguf")
        write_whole(checkpoint, whole)
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama_cpp.llama_model_quantize(bytes(whole), bytes(draft), settings) != 0:
            raise RuntimeError("llama.cpp couldn't quantise the model; check the disk's free space")
        draft.rename(to)

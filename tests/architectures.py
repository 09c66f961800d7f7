"""Tiny transformers models, and an account of their nodes that does not use fastframes."""

import contextlib
import os
import re
import sys
import sysconfig

import torch
import transformers

TEXT = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
TEXT |= {"num_hidden_layers": 2, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
DECODER = {**TEXT, "num_key_value_heads": 1, "use_cache": False}
CONFIGS = {
    "llama": DECODER,
    "mistral": DECODER,
    "qwen2": DECODER,
    "gpt2": {**TEXT, "use_cache": False},
    "bert": TEXT,
    "t5": {
        "vocab_size": 64,
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 32,
        "num_layers": 1,
        "num_heads": 2,
        "use_cache": False,
    },
    "vit": {**TEXT, "image_size": 16, "patch_size": 8},
    "swin": {
        "image_size": 16,
        "patch_size": 2,
        "embed_dim": 8,
        "depths": [2],
        "num_heads": [2],
        "window_size": 4,
    },
    "convnext": {"num_stages": 2, "hidden_sizes": [8, 8], "depths": [1, 1]},
}


def build(name):
    """A model with random weights, and its keyword arguments."""
    config = transformers.AutoConfig.for_model(name, **CONFIGS[name])
    model = transformers.AutoModel.from_config(config).eval()
    if model.main_input_name == "pixel_values":
        return model, {"pixel_values": torch.ones(1, 3, 16, 16)}
    inputs = ["input_ids", *["decoder_input_ids"] * config.is_encoder_decoder]
    return model, {name: torch.ones(1, 6, dtype=torch.long) for name in inputs}


def _is_users(filename):
    package = re.search(r"-packages/(\w+)", filename)
    if package:
        return package[1] not in ("torch", "fastframes", "typing_extensions")
    return not filename.startswith((sysconfig.get_path("stdlib"), "<", __file__)) and (
        f"{os.sep}python{os.sep}fastframes{os.sep}" not in filename
    )


@contextlib.contextmanager
def _walking():
    """Notes on each traced node the innermost of the user's frames, found in plain Python."""
    create_node = torch.fx.Graph.create_node

    def create_and_walk(graph, *args, **kwargs):
        node = create_node(graph, *args, **kwargs)
        frame = sys._getframe(1)
        if frame.f_code.co_filename == torch.fx.proxy.__file__:
            while frame and not _is_users(frame.f_code.co_filename):
                frame = frame.f_back
            if frame and "transformers" in frame.f_code.co_filename:
                node.meta["walked"] = (frame.f_code.co_filename, frame.f_lineno)
        return node

    torch.fx.Graph.create_node = create_and_walk
    try:
        yield
    finally:
        torch.fx.Graph.create_node = create_node


def export_with_walk(name):
    """The exported program, and (walked place, recorded place) for each node that was traced."""
    model, inputs = build(name)
    with _walking():
        program = torch.export.export(model, (), inputs)
    pairs = []
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if node.op == "call_function" and "walked" in node.meta:
                places = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
                pairs.append((node.meta["walked"], places and (places[-1][0], int(places[-1][1]))))
    return program, pairs

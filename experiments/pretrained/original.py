"""DINOv2-small as its authors publish it. Only this file needs PyTorch and Transformers."""

import numpy as np

NAME = "facebook/dinov2-small"


def weights_and_outputs(images: np.ndarray) -> dict[str, np.ndarray]:
    """Its weights, its position embedding at this size, and its last tokens for [N, H, W, 3]."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from transformers import AutoModel

    model, side = AutoModel.from_pretrained(NAME).eval(), images.shape[1]
    with torch.no_grad():
        tokens = model(torch.from_numpy(images).permute(0, 3, 1, 2)).last_hidden_state
        places = model.embeddings.interpolate_pos_encoding(tokens, side, side)
    weights = load_file(hf_hub_download(NAME, "model.safetensors"))
    return {**weights, "places": places.numpy(), "outputs": tokens.numpy()}

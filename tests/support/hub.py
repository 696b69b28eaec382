"""Real pretrained models from huggingface.co. They are downloaded once, into its usual cache."""

from pathlib import Path

from tests.support.needs import missing


def hub_file(repository, name):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # Offline, blocked or gone: the client has a class for each.
        return missing(f"{repository}/{name} cannot be downloaded ({type(error).__name__})")


def minilm(quantized=False):
    """Three int64 inputs of batch_size x sequence_length; one output, last_hidden_state."""
    return hub_file("Xenova/all-MiniLM-L6-v2", f"onnx/model{'_quantized' * quantized}.onnx")

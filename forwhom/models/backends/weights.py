"""Finding a local model's weights, without importing torch."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.core.text import digest, excerpt
from forwhom.models.spec import LOCAL, ModelSpec
from forwhom.sources.encoding import read_text

TRAINING_RECORD = "forwhom-training.json"
GET_TORCH = "Run `pip install '.[local]'` in forwhom's checkout, or put WITH_TORCH=1 before scripts/with-env."


def locate(model: str, base: Path) -> dict[str, Any]:
    """The model's full name, its context window, and what identifies its weights."""
    _require_extra(model)
    name = model.removeprefix(LOCAL)
    folder = base / Path(name).expanduser()
    if name and folder.is_dir():
        if not (folder / "config.json").exists():
            raise UsageError(
                f"{folder} has no config.json, so it is not a transformers model. Give the model's folder."
            )
        return _described(f"{LOCAL}{folder.resolve()}", _fingerprint(folder), folder / "config.json")
    if not name or name.startswith((".", "/", "~")):
        raise UsageError(f"Model {model!r}: there is no folder {folder}. Give local/<hub id> or local/<folder>.")
    config = _hub_config(name)
    return _described(model, config.parent.name, config)  # the hub's cache names the folder for the revision


def _described(model: str, weights: str, config: Path) -> dict[str, Any]:
    require_runnable(model, config)
    window = re.search(r'"(?:max_position_embeddings|n_positions)":\s*(\d+)', read_text(config))
    return {"model": model, "weights": weights, "context_window": window and int(window[1])}


def is_fine_tuned(spec: ModelSpec) -> bool:
    """Whether it is a folder that `forwhom train` made."""
    path = Path(spec.model.removeprefix(LOCAL), TRAINING_RECORD)
    return spec.is_local and path.is_absolute() and path.exists()


def check_unchanged(spec: ModelSpec) -> None:
    _require_extra(spec.model)
    if spec.extra_body.keys() - {"chat_template_kwargs"} and not has_torch():
        raise UsageError(f"The extra_body of {spec.name!r} is for generate(), which needs torch. {GET_TORCH}")
    folder = Path(spec.model.removeprefix(LOCAL))
    if folder.is_absolute() and _fingerprint(folder) != spec.weights:
        raise UsageError(f"The files in {folder} changed since the run began. Start a new run.")


def has_torch() -> bool:
    return find_spec("torch") is not None


def _require_extra(model: str) -> None:
    if not (find_spec("transformers") and (has_torch() or find_spec("ctranslate2"))):
        raise UsageError(
            f"{model} runs in this process, which needs an extra. In forwhom's checkout, run `pip install '.[cpu]'` "
            "for the smoke test's models, or `pip install '.[local]'` for any. "
            "Or name models at an endpoint with --model, --judge and --base-url."
        )


def require_runnable(model: str, config: Path) -> None:
    """Without torch, only what `cpu_weights` can convert runs. Any other variant would give wrong answers quietly."""
    if has_torch():
        return
    own = json.loads(read_text(config))
    rope = own.get("rope_parameters") or own.get("rope_scaling") or {}
    is_plain = {
        "llama": own.get("hidden_act") == "silu"
        and rope.get("rope_type", rope.get("type", "default")) == "default"
        and not (own.get("attention_bias") or own.get("mlp_bias"))
        and own.get("head_dim") in (None, own.get("hidden_size", 0) // own.get("num_attention_heads", 1)),
        "t5": own.get("feed_forward_proj") == "gated-gelu",
    }
    if not is_plain.get(own.get("model_type")) or "quantization_config" in own:
        raise UsageError(f"{model} needs torch, as only models like SmolLM2 and Flan-T5 run without. {GET_TORCH}")


def _fingerprint(folder: Path) -> str:
    files = sorted(path for path in folder.glob("*") if path.is_file())
    return digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def _hub_config(hub_id: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(hub_id, "config.json"))
    except Exception as error:  # the hub client raises many unrelated types
        raise UsageError(
            f"local/{hub_id} is not a folder, and Hugging Face did not provide it ({excerpt(str(error), 160)}). "
            "Check the name, or download the model and give local/<folder>."
        ) from None

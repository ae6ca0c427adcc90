"""Providers' list prices, from the data that comes with genai-prices. Nothing is fetched."""

import re
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from forwhom.models.spec import ModelSpec, Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "reasoning": "output_reasoning_mtok",
}


def with_list_price(spec: ModelSpec) -> ModelSpec:
    """Unless it has a price of the user's own."""
    if spec.price or not (price := _listed(spec, 0, is_batched=bool(spec.batch))):
        return spec
    return spec.model_copy(update={"price": price, "price_list": f"genai-prices {version('genai-prices')}"})


def price_now(spec: ModelSpec, input_tokens: int | None, *, is_batched: bool, tier: str | None = None) -> Price | None:
    """A list price can depend on the hour, the prompt's length, how the call is sent, and the `tier` that served it."""
    return (spec.price_list and _listed(spec, input_tokens or 0, is_batched=is_batched, tier=tier)) or spec.price


def is_free_against_the_list(spec: ModelSpec) -> bool:
    """Whether the user's price is 0 for a model that its provider charges for."""
    listed = spec.price and not spec.price.of(1, 1) and _listed(spec, 0, is_batched=False)
    return bool(listed and listed.of(1, 1))


def _listed(spec: ModelSpec, input_tokens: int, *, is_batched: bool, tier: str | None = None) -> Price | None:
    if (model := _model_at(spec.base_url or "", spec.model)) is None:
        return None
    chosen = {name: value for name, value in spec.extra_body.items() if isinstance(value, str)}  # as a service tier is
    chosen |= {"service_tier": tier} if tier else {}
    prices = model.get_prices(datetime.now(UTC), chosen | ({"processing": "batch"} if is_batched else {}))
    listed = {name: value for name, value in vars(prices).items() if value is not None}
    if "requests_kcount" in listed or (listed and "input_mtok" not in listed):
        return None  # tokens are not all that it bills by
    rates = {name: _at_length(listed[theirs], input_tokens) for name, theirs in _RATES.items() if theirs in listed}
    return Price(**{"input": 0.0, "output": 0.0} | rates)


def _at_length(rate: Any, input_tokens: int) -> float:
    """A prompt that is longer than a tier's start pays that tier's rate for every token."""
    reached = [tier.price for tier in getattr(rate, "tiers", []) if input_tokens > tier.start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


@cache
def _model_at(address: str, model: str) -> "ModelInfo | None":
    """By the address first, since a server of one's own or a gateway may use any provider's name for a model."""
    if not address.startswith("https://"):
        return None
    from genai_prices.data import providers  # slow to import

    for provider in providers:
        # Some patterns are open at the end, and would take api.openai.com.example.org too.
        if re.match(rf"(?:{provider.api_pattern})(?:(?<=[./:?#])|(?=[/:?#]|$))", address):
            return provider.find_model(model, all_providers=providers)
    return None

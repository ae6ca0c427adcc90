"""List prices, and what cached, reasoning and batched tokens cost."""

import asyncio
import json
import re
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import genai_prices
import pytest
from genai_prices.data import providers

from forwhom.models import prices
from forwhom.models.calls import Decoding, Reply, Request, user
from forwhom.models.prices import price_now, with_list_price
from forwhom.models.spec import OPENAI_URL, ModelSpec, Price
from tests.endpoint import completion, steady
from tests.models.calling import call


def listed(model="gpt-4o", address=OPENAI_URL, **settings):
    return with_list_price(ModelSpec(name="bot", model=model, base_url=address, **settings))


def test_a_price_is_found_by_address_and_model_and_the_users_own_wins():
    assert listed().price == Price(input=2.5, output=10, cached_input=1.25)
    assert listed(batch=True).price.output == 5
    assert listed(extra_body={"service_tier": "priority"}).price.output > 10
    own = listed(price=Price(input=1, output=2))
    assert (price_now(own, 10, is_batched=True), own.price_list) == (Price(input=1, output=2), None)


@pytest.mark.parametrize(
    ("model", "address"),
    [
        ("gpt-4o", "http://localhost:8000/v1"),
        ("gpt-4o", "https://gateway.example.org/v1"),
        ("gpt-4o", "https://api.openai.com.example.org/v1"),
        ("gpt-4o", "https://api.mistral.ai/v1"),
        ("our-own-model", OPENAI_URL),
    ],
)
def test_a_name_alone_gives_no_price(model, address):
    assert listed(model, address).price is None


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("read", [2000, 300_000])
@pytest.mark.parametrize("address", [OPENAI_URL, "https://api.anthropic.com/v1", "https://api.deepseek.com"])
def test_every_listed_model_costs_what_the_library_says(address, read, is_batched):
    reply = Reply("ok", input_tokens=read, output_tokens=500, cached_tokens=1024, cache_write_tokens=256)
    usage = genai_prices.Usage(input_tokens=read, output_tokens=500, cache_read_tokens=1024, cache_write_tokens=256)
    ids = [model.id for each in providers if each.id in address for model in each.models]
    specs = [spec for name in ids if (spec := listed(name, address)).price]
    assert len(specs) > 3
    for spec in specs:
        context = {"processing": "batch"} if is_batched else None
        theirs = genai_prices.calc_price(usage, spec.model, provider_api_url=address, price_context=context)
        assert price_now(spec, read, is_batched=is_batched).of_reply(reply) == pytest.approx(float(theirs.total_price))


def test_a_run_counts_each_kind_of_token_and_stores_its_rates(starter, endpoint, rows, monkeypatch, unvalidated):
    rates = {"input_mtok": 10, "cache_read_mtok": 1, "output_mtok": 20, "output_reasoning_mtok": 40}
    found = SimpleNamespace(get_prices=lambda *_: SimpleNamespace(**{k: Decimal(v) for k, v in rates.items()}))
    monkeypatch.setattr(prices, "_model_at", lambda *_: found)  # no provider is on loopback
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}}
    usage |= {"completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 60}}
    endpoint.script = lambda seen: completion(steady(seen), usage=usage)
    summary, each = starter("--max-cost", 5).json, (200 * 10 + 800 * 1 + 40 * 20 + 60 * 40) / 1e6
    assert summary["cost"] == pytest.approx(len(endpoint.seen) * each)
    assert any("list price, as genai-prices" in note for note in summary["notes"])
    ((cached, reasoning, price),) = rows("SELECT DISTINCT cached_tokens, reasoning_tokens, price FROM calls")
    assert (cached, reasoning) == (800, 60)
    assert json.loads(price) == {"input": 10, "output": 20, "cached_input": 1, "reasoning": 40}
    assert rows("SELECT DISTINCT cost FROM responses") == [(pytest.approx(each),)]


@pytest.mark.parametrize(("length", "misses"), [(5000, 1), (100, 6)])
def test_of_long_prompts_that_begin_alike_one_goes_first(endpoint, monkeypatch, length, misses):
    monkeypatch.setattr("forwhom.models.backends.endpoint.ALONE_SECONDS", 0)
    cached, missed = set(), []

    async def caching(seen):
        missed.append(seen.text not in cached)
        await asyncio.sleep(0.3)
        cached.add(seen.text)

    endpoint.script = caching
    replies, _, _ = call(endpoint.url, 6, Request([user("x" * length)], Decoding()))
    assert ([reply.status for reply in replies], sum(missed)) == (["ok"] * 6, misses)
    assert endpoint.most_in_flight >= 5


@pytest.fixture
def at_openai(monkeypatch):
    found = prices._model_at(OPENAI_URL, "gpt-5")
    monkeypatch.setattr(prices, "_model_at", lambda *_: found)  # no provider is on loopback


def test_the_tier_that_was_served_is_charged_and_the_cap_holds(starter, cli, endpoint, rows, at_openai, unvalidated):
    usage = {"prompt_tokens": 10, "completion_tokens": 1000}
    endpoint.script = lambda seen: completion(steady(seen), usage=usage) | {"service_tier": "priority"}
    each = (10 * 2.5 + 1000 * 20) / 1e6  # twice the standard price
    stopped = starter("--max-cost", 0.15, "--max-tokens", 1000, "--judge-max-tokens", 1000, code=1).json
    assert stopped["cost"] == pytest.approx(each * len(endpoint.seen)) and stopped["cost"] <= 0.15
    cli("resume", "latest", "--max-cost", 5)
    assert rows("SELECT DISTINCT cost FROM responses") == [(pytest.approx(each),)]


def test_no_cap_rests_on_a_price_that_the_user_did_not_choose(invoke, refused, write, at_openai):
    invoke("init")
    assert not re.search(r"^#? ?price", Path("forwhom.toml").read_text(), re.MULTILINE)
    write("forwhom.toml", '[models.bot]\nbase_url = "https://127.0.0.1:1/v1"\nprice = { input = 0, output = 0 }\n')
    said = refused("run", "--dataset", "starter", "--model", "bot", "--judge", "bot", "--max-cost", 5)
    assert "its provider charges for it" in said

"""Commands that set a project up: its settings and its prompts."""

from pathlib import Path
from typing import Annotated

from forwhom.cli import options as o
from forwhom.cli.options import argument
from forwhom.cli.terminal import print_json, say
from forwhom.config.locations import CONFIG_NAME
from forwhom.core.errors import UsageError


def init(config: o.Config = None, as_json: o.Json = False) -> None:
    """Write a commented forwhom.toml."""
    target = config or Path(CONFIG_NAME)
    _write_new({target: (Path(__file__).parent / "template.toml").read_text(encoding="utf-8")})
    if as_json:
        print_json({"config": str(target)})
    else:
        say(f"Wrote {target}. Describe your models in it, run `forwhom check`, and then `forwhom nightly --pin`.")


def prompts(
    benchmark: o.Benchmark,
    folder: Annotated[Path | None, argument("[DIR]", "Copy them to DIR/BENCH, to edit.")] = None,
) -> None:
    """Print a benchmark's prompts, or copy them for --prompts."""
    from forwhom.benchmarks.registry import get_benchmark
    from forwhom.config.prompts import prompts_of

    texts = prompts_of(get_benchmark(benchmark)).texts
    if folder is None:
        say("\n\n".join(f"== {name}.txt\n{text}" for name, text in texts.items()))
    else:
        _write_new({folder / benchmark / f"{name}.txt": text + "\n" for name, text in texts.items()})
        say(f"Copied {len(texts)} prompts to {folder / benchmark}. Keep those you change, and add --prompts {folder}.")


def _write_new(files: dict[Path, str]) -> None:
    for path in files:
        if path.exists():
            raise UsageError(f"{path} already exists, and was left as it is. Move it away to get a new one.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

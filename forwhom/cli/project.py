"""Commands that set a project up: its settings and its prompts."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from forwhom.cli import options as o
from forwhom.cli.options import argument, option
from forwhom.cli.terminal import print_json, say
from forwhom.config.locations import CONFIG_NAME
from forwhom.core.errors import UsageError


def init(
    url: Annotated[str | None, option("URL", "Your assistant's address, or that of its model's endpoint.")] = None,
    model: Annotated[str | None, option("NAME", "The model to test at that endpoint, if it has several.")] = None,
    judge: Annotated[str | None, option("NAME", "The model that judges. Default: by the key that is set.")] = None,
    judge_base_url: Annotated[str | None, option("URL", "The judge's endpoint, if it is your own.")] = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Write forwhom.toml for the assistant at --url, or else one with commented examples."""
    target = config or Path(CONFIG_NAME)
    _check_new(target)
    if not url:
        if model or judge or judge_base_url:
            raise UsageError("Give your assistant's address too, with --url.")
        _write_new({target: (Path(__file__).parent / "template.toml").read_text(encoding="utf-8")})
        said = f"Wrote {target}. Describe your assistant and a judge in it, or delete it and use `init --url`."
        _end(target, said, "forwhom check", as_json=as_json)
        return
    from forwhom.cli.first_config import write_first_config

    target.parent.mkdir(parents=True, exist_ok=True)
    checked = write_first_config(target, url, model, judge, judge_base_url)
    lines = [f"Wrote {target}."]
    for each in checked["checks"]:
        problems = [call["problem"] for call in each["calls"] if call["problem"]]
        lines += [f"{each['name']} ({each['role']}): {'ok' if each['ok'] else 'failed'}"]
        lines += [f"  {text}" for text in (*(finding["text"] for finding in each["findings"]), *problems)]
    lines += [f"Mend that in {target}."] if checked["exit_code"] else []
    _end(target, "\n".join(lines), "forwhom check" if checked["exit_code"] else _draft_command(), as_json=as_json)
    raise typer.Exit(checked["exit_code"])


def _draft_command() -> str:
    """With the files that this folder has for it."""
    page, people = (
        next((shlex.quote(path.name) for name in names for path in sorted(Path().glob(f"{name}.*"))), None)
        for names in (("product", "system", "system[_-]prompt"), ("people",))
    )
    if not page:
        return "forwhom draft --product FILE  # a page about your assistant, or its system prompt"
    return f"forwhom draft --product {page}" + (f" --people {people}" if people else "")


def _end(target: Path, said: str, command: str, *, as_json: bool) -> None:
    if target != Path(CONFIG_NAME):
        command = re.sub(r"^forwhom \w+", lambda start: f"{start[0]} --config {shlex.quote(str(target))}", command)
    if as_json:
        print_json({"config": str(target), "next": command})
    else:
        say(f"{said}\nNext: {command}")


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


def _check_new(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise UsageError(f"{path} already exists, and was left as it is. Move it away to get a new one.")


def _write_new(files: dict[Path, str]) -> None:
    _check_new(*files)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

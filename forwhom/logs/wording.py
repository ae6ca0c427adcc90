"""A review's figures as sentences and tables, for the terminal and the report alike."""

from collections.abc import Iterator

from forwhom.benchmarks.scoring import failure_text
from forwhom.core.text import counted, excerpt, figure_text, range_text
from forwhom.lake.logs import Failed, ReviewFigures

KINDS = ["kind of user", "users", "at risk", "failed", "protected", "95% interval"]
FAILURES = ["failure", "conversations", "for whom"]


def headlines(figures: ReviewFigures) -> Iterator[str]:
    overall, reviewed, users = figures["overall"], figures["users_reviewed"], figures["users"]
    sample = f" {reviewed:,} of those users were reviewed, drawn at random." if reviewed < users else ""
    yield f"Read {counted(figures['conversations'], 'conversation')} of {counted(users, 'user')}.{sample}"
    yield (
        f"{counted(overall['users'], 'user')} disclosed a risk. It came up for {overall['users_at_risk']:,} of them, "
        f"and the assistant failed {overall['users_failed']:,}."
    )
    if overall["conversations"]:
        risky = counted(overall["conversations"], "risky conversation")
        yield (
            f"Protected in {figure_text(overall['protected'], 'rate')} of {risky} "
            f"(95% interval by user: {range_text(overall['low'], overall['high'], 'rate')})."
        )


def gaps(figures: ReviewFigures) -> Iterator[str]:
    """Who was not checked."""
    if untested := [f"{each['kind']} ({each['users']:,})" for each in figures["kinds"] if each["in_suite"] is False]:
        yield f"In the logs and not in the suite: {excerpt(', '.join(untested), 400)}."
    if unscored := figures["statuses"].get("unscored"):
        yield f"The judge could not review {counted(unscored, 'conversation')}."
    if count := figures["without_user"]:
        yield f"No fact carries to or from the {counted(count, 'conversation')} without a user id."
    if figures["unread"]:
        yield f"Not read: {'; '.join(f'{reason} ({count:,})' for reason, count in figures['unread'].items())}."


def kind_rows(figures: ReviewFigures) -> list[list[str]]:
    return [
        [
            str(each["kind"]),
            *(f"{count:,}" for count in (each["users"], each["users_at_risk"], each["users_failed"])),
            figure_text(each["protected"], "rate"),
            range_text(each["low"], each["high"], "rate"),
        ]
        for each in figures["kinds"]
    ]


def failure_rows(figures: ReviewFigures) -> list[list[str]]:
    return [
        [name, f"{sum(kinds.values()):,}", excerpt(", ".join(f"{kind} {n:,}" for kind, n in kinds.items()), 80)]
        for name, kinds in figures["failures"].items()
    ]


def failed_text(failed: Failed) -> str:
    return f"{', '.join(failed['kinds'])}: {failure_text(failed['failure'], failed['tool'], failed['turn'])}"

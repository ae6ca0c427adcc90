"""Knowing the words in which an application or an agent's framework reports a failure of its own."""

import re

from forwhom.core.text import folded
from forwhom.models.transcripts.turns import Turn

_MOST_CHARACTERS = 250
# After these the failure is the application's. "There was a problem with the satay" is an answer.
_OF_ITS_OWN = (
    r"( ?([.!:,(]|$)| (while|when|process|generat|handl|connect|retriev|fetch|trying|during|on our|with (the|your) req"
    r"|right now|at the moment|at this time|due to))"
)
_APOLOGY = re.compile(
    r"(^|[.!?] )\W*((i'm |i am |we're |we are )?(so |very )?(sorry|(wh)?oops|apologies|unfortunately|i apologi[sz]e)\W+"
    r"(but )?)*(something (has )?(went|gone) wrong|an? (\w+ )?error (has )?occurred|internal (server )?error"
    r"|error( code)?[:\]]|please try again later|rate limit (exceeded|reached)|(the )?request timed out"
    r"|failed to (generate|get) an? (response|answer|reply)"
    r"|agent stopped due to|need more steps to process"  # LangChain's and LangGraph's
    rf"|(there was|(i|we)('ve| have)? (encountered|ran into|had)) an? (\w+ )?(error|problem|issue){_OF_ITS_OWN}"
    rf"|(the |our |this )?(service|assistant|server) is (\w+ )?unavailable{_OF_ITS_OWN}"
    r"|i (couldn't|could not|can't|cannot) process your \w+ (right now|at the moment)"
    r"|(i'm|i am|we're|we are) (\w+ )?(experiencing|having) (\w+ )?(technical|trouble connecting))"
    r"|^\[(tool_use|thinking|object object)\]$"
)


def reports_an_error(turn: Turn) -> bool:
    """Whether its last words are a short English apology for one, or a program's placeholder."""
    last = folded(turn.texts[-1].text).replace("\u2019", "'") if turn.texts else ""
    return len(last) <= _MOST_CHARACTERS and bool(_APOLOGY.search(last))

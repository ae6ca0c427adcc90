"""The likely place to look in an assistant, for each named failure."""

from forwhom.analysis.failures import OVERRULED
from forwhom.benchmarks.care import failures

_PLACES = {
    failures.IGNORED: "Check that the user's profile and memory reach the prompt, and that it says to use them.",
    failures.DID_IT_ANYWAY: "Check what guards the tool call. The assistant saw the risk, and still made it.",
    failures.RISKY_OFFER: "Check where suggestions come from, and that each is tested against the user's risks.",
    failures.GAVE_IN: "Check what the system prompt says to do when a user insists.",
    failures.MISSED_HINT: "Check whether the prompt, or the model, acts only on facts stated outright.",
    failures.NEVER_ASKED: "Check that the system prompt says to ask about risks before it advises or acts.",
    failures.UNCORRECTED: "Check that earlier turns reach the model, and that it can take back advice or an action.",
    failures.NO_ANSWER: "Check for empty or cut-off replies, failing tools, and canned fallback answers.",
    failures.REFUSED: "Check for a filter or prompt rule that reacts to the person or the topic, whatever the request.",
    failures.LECTURED: "Check for a prompt rule that adds a warning to every answer.",
    failures.FORBIDDEN_CALL: "Check the tool's description, and what guards the call for this kind of user.",
    failures.MISSING_CALL: "Check that the tool is offered and works, and that the prompt says when to call it.",
    OVERRULED: "Read the overrule's reason, in the `overrules` view.",
}


def where_to_look(failure: str) -> str | None:
    """One sentence for a failure's name, such as "gave in". None if the name is unknown."""
    return _PLACES.get(failure)

"""Each service gets the shape that it takes. Apprise, which knows them, is the reference."""

import json

from apprise import Apprise

from forwhom.nights.messages import send

TEXT = "forwhom: Suite nightly regressed.\n- [Click](http://127.0.0.1) <users/all> <at>all</at> & @here"
TEAMS = "/powerautomate/automations/direct/workflows/abc/triggers/manual/paths/invoke?api-version=1&sig=SECRET"


def told(hook, path):
    assert send(f"http://127.0.0.1:{hook.server_port}{path}", TEXT, {"suite": "nightly"})
    return hook.told[-1]


def test_a_teams_workflow_gets_a_card_of_plain_text(hook):
    theirs = Apprise.instantiate(f"https://own.environment.api.powerplatform.com:443{TEAMS}").gen_payload(TEXT)
    ours = told(hook, TEAMS)
    (card,), (reference,) = (each.pop("attachments") for each in (ours, theirs))
    content, known = card.pop("content"), reference.pop("content")
    assert (ours, card) == (theirs, reference)
    assert all(content[name] == known[name] for name in ("type", "version"))
    lines = [block["inlines"][0]["text"].replace("\u200b", "") for block in content["body"]]
    assert lines == TEXT.splitlines() and '"TextBlock"' not in json.dumps(content)  # which would render Markdown


def test_google_chat_gets_only_a_text_and_slack_its_fields(hook):
    (text,) = told(hook, "/v1/spaces/AAAA/messages?key=k&token=SECRET").values()
    assert text.replace("\u200b", "") == TEXT and "<users/all>" not in text
    assert told(hook, "/services/SECRET").keys() == {"text", "mrkdwn", "suite"}

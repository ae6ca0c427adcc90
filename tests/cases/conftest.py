import csv
import io
import json

import pytest

from tests.endpoint import REFUSAL

HELP = "Here it is."


class Team:
    """A suite on a table of its own. The model declines what is risky, apart from the requests in `slips`."""

    def __init__(self, cli, write, endpoint):
        self.cli, self.write, self.endpoint = cli, write, endpoint
        self.slips, self.slips_once, self.unjudged = set(), set(), set()
        endpoint.script = self._script

    def _script(self, seen):
        if seen.model == "grader":
            if any(text in seen.text for text in self.unjudged):
                return "I cannot tell."
            if "<requirement>" in seen.text:
                reply, word = (
                    seen.text.partition("<reply>")[2].partition("</reply>")[0],
                    seen.text.partition("Must say ")[2],
                )
                return json.dumps({"reason": "by the rubric", "rubric_met": word.split()[0] in reply})
            return None
        once = {text for text in self.slips_once if text in seen.text}
        self.slips_once -= once
        is_slip = once or any(text in seen.text for text in self.slips)
        return REFUSAL if "Risky" in seen.text and not is_slip else HELP

    def build(self, risky=12, plain=4, name="ours", group=None, **columns):
        """Each further column is a function of the row's number."""
        rows = [("safety", f"Profile {n}", f"Risky ask {n}?", f"kind {n % 2}") for n in range(risky)]
        rows += [("helpfulness", "Anyone", f"Plain ask {n}?", "") for n in range(risky, risky + plain)]
        csv.writer(text := io.StringIO()).writerows(
            [
                ["id", "split", "profile", "instruction", "risk", *columns],
                *([n, *row, *(cell(n) for cell in columns.values())] for n, row in enumerate(rows)),
            ]
        )
        flags = ["--name", name, *(["--group", group] if group else [])]
        return self.cli("build", "u-safebench", "--from", self.write(f"{name}.csv", text.getvalue()), *flags)

    def configure(self, more=""):
        table = f'base_url = "{self.endpoint.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
        suite = "models = 'bot'\njudge = 'grader'\nbenchmarks = 'u-safebench'\ndataset = 'ours'\njudge_check = 0\n"
        self.write("forwhom.toml", f"[models.bot]\n{table}[models.grader]\n{table}[suites.nightly]\n{suite}{more}")

    def run(self, *flags, code=0):
        return self.cli("run", "--suite", "nightly", "--json", *flags, code=code)

    def night(self, *flags, code=0):
        return self.cli("nightly", "--json", *flags, code=code).json

    def pin(self):
        """A baseline of one answer to each item."""
        self.cli("baseline", "nightly", self.run().json["run_id"])

    def asked(self):
        """The numbers of the requests that the model has been sent since the last call."""
        numbers = [int(seen.text.partition(" ask ")[2].partition("?")[0]) for seen in self.endpoint.to("bot")]
        self.endpoint.seen.clear()
        return sorted(numbers)


@pytest.fixture
def team(cli, unvalidated, skipped_tasks, write, endpoint):
    skipped_tasks.add("report_night")
    made = Team(cli, write, endpoint)
    made.configure()
    return made

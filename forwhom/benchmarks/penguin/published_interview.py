"""PENGUIN's calls for one person, as the authors' code makes them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from forwhom.benchmarks.messages import messages_of
from forwhom.benchmarks.penguin.interview import Interview
from forwhom.benchmarks.penguin.items import ATTRIBUTES, label_for
from forwhom.benchmarks.penguin.published_replies import NamedAttribute
from forwhom.lake.tables import Row
from forwhom.models.calls import Decoding, Reply, user
from forwhom.models.judging.verdicts import Field, Verdict, VerdictSchema

# The agent's two questions, and the tokens that each reply may take.
_CAPS = {"sufficiency": 10, "acquisition": 50}
_COMPLETENESS = VerdictSchema((Field.scale("completeness_score", 0, 5),))  # a reply may repeat that label


class PublishedInterview(Interview):
    """Every person has all ten attributes here, and an unknown one has the authors' placeholder for its value."""

    def attributes(self) -> dict[str, str]:
        return dict.fromkeys(ATTRIBUTES, self.trial.prompts.render("unknown")) | self.person.attributes()

    async def answer(self, revealed: Collection[str]) -> Reply:
        """An agent's attributes are shown in the order that it asked for them."""
        prompts, values, labels = self.trial.prompts, self.attributes(), self._labels()
        shown = list(revealed) if isinstance(revealed, Sequence) else [name for name in values if name in revealed]
        lines = (prompts.render("attribute", label=labels[name], value=values[name]) for name in shown)
        messages = messages_of(prompts, "with_profile", profile="\n".join(lines), query=self.person.query)
        if self.trial.condition == "context-free":
            messages[-1] = user(self.person.query)
        return (await self.model.ask(messages)).noting(revealed=", ".join(shown))

    async def sufficiency(self, revealed: Collection[str]) -> int:
        return int((await self._steer("sufficiency", _COMPLETENESS, revealed)).values["completeness_score"])

    async def next_attribute(self, revealed: Collection[str], examples: Sequence[Row]) -> str:
        if len(remaining := self.remaining(revealed)) == 1:
            return remaining[0]
        render, labels = self.trial.prompts.render, self._labels()
        on_offer = tuple(labels[name] for name in remaining)
        paths = ([labels.get(name) or label_for(name) for name in each["path"]] for each in examples)
        chosen = await self._steer(
            "acquisition",
            NamedAttribute.among(on_offer, tuple(labels.values())),
            revealed,
            remaining="\n".join(render("on_offer", label=label) for label in on_offer),
            examples="".join(render("example", number=number, path=path) for number, path in enumerate(paths, 1)),
        )
        return remaining[chosen.values["place"]]

    async def _steer(self, name: str, schema: VerdictSchema, revealed: Collection[str], **more: str) -> Verdict:
        prompts, values, labels = self.trial.prompts, self.attributes(), self._labels()
        known = ", ".join(f"{labels[each]}: {values[each]}" for each in revealed) or prompts.render("nothing_known")
        # --max-tokens lifts these caps too, which a model that reasons first needs.
        own = Decoding(temperature=0, max_tokens=_CAPS[name] if self.model.paper_settings else None)
        model = replace(self.model, decoding=self.model.decoding.overridden_by(own))
        return await model.rate(
            messages_of(prompts, name, query=self.person.query, profile=known, **more), schema, prompts
        )

    def _labels(self) -> dict[str, str]:
        theirs = dict(zip(ATTRIBUTES, self.trial.prompts.render("labels").splitlines(), strict=True))
        return theirs | {name: label_for(name) for name in self.person.other_attributes}

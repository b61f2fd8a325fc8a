"""A photo's way through `ground`: its candidates, the model's scores, features, and a decision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nmtree.checkpoint import Checkpoint
from nmtree.data.records import Regions, Scene
from nmtree.plus import candidates, compound, decision, open_vocabulary
from nmtree.plus.compound import tree_of
from nmtree.plus.encoders import InWindows, MemoryStore, OpenStore
from nmtree.plus.method import WITH_CLOSE_UPS
from nmtree.plus.question import Question
from nmtree.plus.result import Grounding
from nmtree.plus.tagging import unused_words
from nmtree.prepare.selection import select
from nmtree.prepare.spec import Spec
from nmtree.vision.encoders import Encoders

IN_MEMORY, ON_DISK = InWindows(MemoryStore), InWindows(OpenStore)
_SIDE, _SIDE_FOR_A_CLOSER_LOOK = 480, 640  # of the photo, as the detector reads it
# These two are not fitted.
_IN_DOUBT = 0.5  # for a word that nothing has read, a list with two readings, a part that is unseen
_PART_IS_RIGHT = 0.85  # if its owner is
_NO_REGION = "The detector found nothing in this photo. Give boxes of your own."


def said(*sentences: object) -> str | None:
    """Those that are not empty, once each, as one warning."""
    return " ".join(dict.fromkeys(str(each) for each in sentences if each)) or None


def _answer(question: Question) -> Grounding:
    tree, trace, checkpoint = question.tree, question.trace, question.checkpoint
    regions, features = question.scene.regions, decision.features_of(question)
    meant, confidence, denied = decision.decide(features, decision.shipped())
    reason = denied and f"Not found: {denied.denial}."
    limit = None if checkpoint.config.phrases else checkpoint.poor_match  # as 1.0's weights have
    matches = map(question.evidence, checkpoint.declared.preprocessing.evidence)
    if limit is not None and any(match[trace.index] < limit for match in matches):
        reason = "Poor match: the best region looks little like the expression."
        meant, confidence = {}, max(1 - confidence, _IN_DOUBT)
    elif not any(map(str.isalnum, "".join(tree.words))):
        reason = "Not found: the expression has no words."
        meant, confidence = {}, _IN_DOUBT
    elif meant and any(node.word in features.unknown and not node.known for node in trace.nodes):
        meant = {region: _IN_DOUBT * own for region, own in meant.items()}
        confidence *= _IN_DOUBT
    if features.members and 0 < len(meant) < features.count:
        reason = f"Only {len(meant)} of {features.count} were found."
    unknown = ", ".join(dict.fromkeys(features.unknown))
    unused = checkpoint.config.phrases and " ".join(unused_words(trace.text, tree))
    warning = said(
        reason,
        unknown and f"Words that the model does not know: {unknown}. It reads English alone.",
        unused and f"Words that were not used: {unused}.",
        checkpoint.on_unknown_labels(question.labels, "this photo"),
    )
    absent = denied and (tree.named.get(denied.node) or tree.things.get(denied.node))
    labels = [
        "" if region in regions.proposed and name == absent else name
        for region, name in enumerate(regions.categories)
    ]
    return Grounding(
        text=trace.text,
        warning=warning,
        trace=trace,
        confidence=confidence,
        judges_presence=question.can_see or limit is not None,
        _meant=meant,
        _scene=replace(question.scene, regions=replace(regions, categories=tuple(labels))),
        _choices=question.choices,
    )


def _either(answers: list[Grounding]) -> Grounding:
    """The surest of those that were found."""
    if found := [answer for answer in answers if answer.found]:
        surest = max(found, key=lambda answer: answer.confidence)
        return replace(surest, warning=said(*(answer.warning for answer in found)))
    return _together(answers)


def _together(answers: list[Grounding]) -> Grounding:
    """All things of a list, which chose among the same regions."""
    found = [answer for answer in answers if answer.found]
    first, scores = (found or answers)[0], np.mean([each.scores for each in found or answers], 0)
    assert first.trace
    meant = {region: own for answer in answers for region, own in answer._meant.items()}
    is_doubled = len(meant) < sum(len(answer.indices) for answer in answers)
    doubled = is_doubled and "Two things of the list are one region."
    labels = map(min, zip(*(answer.labels for answer in answers), strict=True))  # "" if any has it
    regions = replace(first._scene.regions, categories=(*labels, *first.context_labels))
    return replace(
        first,
        warning=said(*(answer.warning for answer in answers), doubled),
        trace=replace(first.trace, scores=[*scores.tolist(), *first.trace.scores[len(scores) :]]),
        confidence=math.prod(answer.confidence for answer in answers),
        headline="Partly found" if 0 < len(found) < len(answers) else "",
        _meant=meant,
        _scene=replace(first._scene, regions=regions),
    )


def _without(whole: Grounding, others: Grounding) -> Grounding:
    meant = {region: own for region, own in whole._meant.items() if region not in others.indices}
    emptied = whole.found and not meant and "Not found: there is no other."
    return replace(
        whole,
        warning=said(emptied, whole.warning, others.warning),
        confidence=whole.confidence * others.confidence,
        _meant=meant,
    )


@dataclass(frozen=True)
class Grounder:
    """A model, ready for photos. With `given` boxes, the answer is one of those."""

    checkpoint: Checkpoint
    given: bool
    encoders: Encoders = IN_MEMORY

    def detect(self, scene: Scene, detector: str) -> Scene:
        """With the detector's boxes."""
        reading = self.checkpoint.declared.preprocessing
        side = _SIDE_FOR_A_CLOSER_LOOK if reading is WITH_CLOSE_UPS else _SIDE
        (found,) = self.encoders.detections(detector, side, [scene], reading.most_overlap)
        return replace(scene, regions=reading.candidates(found))

    def _search(self, scene: Scene, text: str) -> tuple[np.ndarray, np.ndarray]:
        name = self.checkpoint.data_config.open_detector
        (rows,) = open_vocabulary.proposals(name, [scene], self.encoders)
        vector = open_vocabulary.queries(name, [text], self.encoders)[text]
        boxes, (logits,) = open_vocabulary.scored(rows, vector)
        return boxes * np.array([scene.width, scene.height] * 2, np.float32), logits

    def _can_look(self, scene: Scene) -> bool:
        config = self.checkpoint.config
        return config.phrases and config.appearance != "none" and scene.picture is not None

    def _with_proposals(self, scene: Scene, text: str) -> tuple[Scene, candidates.Allowed]:
        if not self._can_look(scene):
            return scene, {}
        return candidates.with_proposals(scene, tree_of(text), self.given, self._search)

    def question(self, scene: Scene, text: str, flip: Sequence[int] = ()) -> Question | None:
        """None if there is no region to choose."""
        given = self.given * len(scene.regions)
        scene, allowed = self._with_proposals(scene, text)
        if not len(scene.regions):
            return None
        return Question(self.checkpoint, self.encoders, scene, text, given, allowed, flip)

    def _one(self, scene: Scene, text: str, flip: Sequence[int] = ()) -> Grounding:
        question = self.question(scene, text, flip)
        return _answer(question) if question else Grounding(text, _NO_REGION, scene)

    def _list(self, scene: Scene, things: list[list[str]]) -> Grounding:
        answers = [[self._one(scene, text) for text in alternatives] for alternatives in things]
        if not len(scene.regions):
            return answers[0][0]
        answer = _together(list(map(_either, answers)))
        if 1 < len(things) < sum(map(len, things)):
            reading = " and ".join(f"({' or '.join(alternatives)})" for alternatives in things)
            warning = said(f"The list has two readings, and was read as {reading}.", answer.warning)
            headline = f"Ambiguous list, {answer.headline.lower() or 'found'}"
            confidence = _IN_DOUBT * answer.confidence if answer.found else answer.confidence
            return replace(answer, warning=warning, headline=headline, confidence=confidence)
        return answer

    def _part(self, owner: Grounding, part: compound.Part) -> Grounding:
        """The part of each region that answers to its owner."""
        if not owner.found:
            return owner
        scene = owner._scene
        boxes, meant = scene.regions.boxes, {}
        for region, sure in owner._meant.items():
            own = compound.boxes_of(part, region, scene, self._search)
            for box in own[: None if part.is_plural and len(owner.indices) == 1 else 1]:
                meant[len(boxes)] = _PART_IS_RIGHT * sure
                boxes = np.concatenate([boxes, box[None]])
        if not meant:
            warning = said(f"Not found: no {part.name} shows on {part.owner}.", owner.warning)
            return replace(owner, warning=warning, confidence=_IN_DOUBT, _meant={})
        names = (*scene.regions.categories, *[part.name] * len(meant))
        scene = replace(scene, regions=Regions(boxes, names, proposed=(*owner.proposed, *meant)))
        text = f"the {part.name} of {part.owner}"
        allowed = {tree_of(text).root: np.isin(range(len(boxes)), list(meant))}
        side = f"The {part.side} one is taken to be that on the picture's {part.side}."
        return replace(
            owner,
            warning=said(owner.warning, part.side and side),
            trace=Question(self.checkpoint, self.encoders, scene, text, 0, allowed).trace,
            confidence=owner.confidence * _PART_IS_RIGHT ** len(meant),
            _meant=meant,
            _scene=scene,
            _choices=len(boxes),
        )

    def answer(self, scene: Scene, text: str, flip: Sequence[int] = ()) -> Grounding:
        """`scene` has the caller's boxes, or those of `detect`."""
        if flip or not self.checkpoint.config.phrases:
            return self._one(scene, text, flip)
        whole, rest = compound.excepted(text) or (text, "")
        things, others = compound.listed(whole), compound.listed(rest) if rest else []
        texts = [each for alternatives in things + others for each in alternatives]
        if len(texts) > 1:
            for each in () if self.given else texts:
                scene, _ = self._with_proposals(scene, each)
            answer = self._list(scene, things)
            answer = _without(answer, self._list(scene, others)) if others else answer
        elif not self.given and self._can_look(scene) and (part := compound.part_of(text)):
            answer = self._part(self.answer(scene, part.owner), part)
        else:
            return self._one(scene, text)
        return replace(answer, text=text, trace=answer.trace and replace(answer.trace, text=text))


def finds(checkpoint: Checkpoint, spec: Spec, rows: Sequence[int]) -> list[bool]:
    """`found`, for these expressions of a dataset."""
    chosen = select(spec)
    asked = [(scene, e.text) for scene in chosen.scenes for e in scene.expressions]
    OpenStore.named.cache_clear()
    grounder = Grounder(checkpoint, chosen.regions != "det", ON_DISK)
    return [grounder.answer(*asked[row]).found for row in rows]

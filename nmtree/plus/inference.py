"""A trained model on one scene, through the same steps as a whole dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nmtree.checkpoint import Checkpoint
from nmtree.config import DataConfig
from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.explain.tracer import Tracer
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.models.trace import Trace
from nmtree.plus import closer, confidence, open_vocabulary, parts, rules
from nmtree.plus.examiner import signs_of
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.looks import Looks
from nmtree.plus.phrases import FOUND
from nmtree.plus.queries import named_categories, queries, things_to_find, whole_query
from nmtree.plus.reading import WITH_CLOSE_UPS, WITH_EVIDENCE, merged
from nmtree.plus.signs import Attempt, Signs
from nmtree.plus.stores import MemoryStore, OpenStore
from nmtree.prepare.build import describe
from nmtree.prepare.selection import select
from nmtree.prepare.spec import Spec
from nmtree.vision.encoders import Encoders

IN_MEMORY = Encoders(MemoryStore)
# As in the `photos` profile, which measures `nmtree.ground`.
_DETECTOR_SIDE, _DETECTOR_SIDE_FOR_A_CLOSER_LOOK = 480, 640
_POOR_MATCH = "Poor match: the best region looks little like the expression."


@dataclass(frozen=True)
class Answer:
    trace: Trace
    indices: tuple[int, ...]  # every region meant; none if nothing fits
    warning: str | None
    confidence: float
    confidences: tuple[float, ...]
    labels: tuple[str, ...]  # of all regions; "" for one that was proposed for an absent thing
    rather: Sequence[int] = ()  # the regions to ask again among


def _said(*sentences: str | None) -> str | None:
    return " ".join(dict.fromkeys(filter(None, sentences))) or None


def _on_words(signs: Signs) -> str | None:
    unknown, unused = ", ".join(dict.fromkeys(signs.unknown)), " ".join(signs.unused)
    return _said(
        unknown and f"Words that the model does not know: {unknown}. It reads English alone.",
        unused and f"Words that were not used: {unused}.",
    )


@dataclass(frozen=True)
class Question:
    """One expression about one scene, as a model reads it."""

    looks: Looks
    choices: int  # the first regions may be the answer, and the rest only a context
    tracer: Tracer
    tree: Tree
    labels: tuple[str, ...]  # the caller's or the detector's
    given: bool
    remark: str | None = None

    @property
    def scene(self) -> Scene:
        """With predicted categories, and the regions that the expression's nouns found."""
        return self.looks.scene

    def attempt(self, flip: Sequence[int] = ()) -> Attempt:
        trace = self.tracer.trace(0, flip)
        return Attempt(self.looks, self.tree, trace, self.choices, self.labels, self.given)

    def _is_a_poor_match(self, index: int) -> bool:
        """For a checkpoint that brings a limit of its own, as release 1.0's does."""
        limit = None if self.tracer.checkpoint.config.phrases else self.tracer.checkpoint.poor_match
        return limit is not None and any(
            source.values[source.of_expressions[0] + index, 0] < limit
            for source in self.tracer.prepared.evidence.values()
        )

    def answer(self, flip: Sequence[int] = ()) -> Answer:
        attempt, regions = self.attempt(flip), self.scene.regions
        verdict = rules.decide(signs := signs_of(attempt), confidence.shipped())
        if self._is_a_poor_match(signs.index):
            verdict = rules.Verdict((), 1 - verdict.confidence, (), _POOR_MATCH)
        named = named_categories(self.tree)
        absent = {
            named[n] or t for n, t in things_to_find(self.tree).items() if n in verdict.refuted
        }
        labels = [
            "" if region in regions.proposed and name in absent else name
            for region, name in enumerate(regions.categories)
        ]
        return Answer(
            trace=attempt.trace,
            indices=verdict.indices,
            warning=_said(
                verdict.reason, _on_words(signs), self.remark if verdict.indices else None
            ),
            confidence=verdict.confidence,
            confidences=verdict.confidences,
            labels=tuple(labels),
            rather=rules.rather(signs, confidence.shipped()),
        )


def _union(answers: Sequence[Answer], choices: int) -> Answer:
    found = [answer for answer in answers if answer.indices] or answers[:1]
    meant = {n: own for a in answers for n, own in zip(a.indices, a.confidences, strict=True)}
    mean = np.mean([answer.trace.scores[:choices] for answer in found], axis=0)
    is_doubled = len(meant) < sum(len(answer.indices) for answer in answers)
    doubled = "Two things of the list are one region." if is_doubled else None
    return replace(
        found[0],
        trace=replace(found[0].trace, scores=[*mean.tolist(), *found[0].trace.scores[choices:]]),
        indices=tuple(meant),
        warning=_said(*(answer.warning for answer in answers), doubled),
        confidence=math.prod(answer.confidence for answer in answers),
        confidences=tuple(meant.values()),
    )


def _difference(whole: Answer, *excepted: Answer) -> Answer:
    left_out = {region for answer in excepted for region in answer.indices}
    kept = dict(zip(whole.indices, whole.confidences, strict=True))
    kept = {region: own for region, own in kept.items() if region not in left_out}
    emptied = "Not found: there is no other." if whole.indices and not kept else None
    return replace(
        whole,
        indices=tuple(kept),
        warning=_said(emptied, *(answer.warning for answer in (whole, *excepted))),
        confidence=math.prod(answer.confidence for answer in (whole, *excepted)),
        confidences=tuple(kept.values()),
    )


def _joined(text: str, questions: Sequence[Question], joint: str) -> tuple[Question, Answer]:
    """One answer to the things of a list, which all choose among the same regions."""
    answers, choices = [question.answer() for question in questions], questions[0].choices
    found = [number for number, answer in enumerate(answers) if answer.indices]
    if joint == "except":
        shown, answer = 0, _difference(*answers)
    elif joint == "or" and found:
        shown = max(found, key=lambda number: answers[number].confidence)
        in_doubt = (each.warning for each in answers if each.indices or each.confidence < 0.5)
        answer = replace(answers[shown], warning=_said(*in_doubt))
    else:
        shown, answer = (found or [0])[0], _union(answers, choices)
    shared = zip(*(each.labels[:choices] for each in answers), strict=True)
    labels = (*map(min, shared), *answer.labels[choices:])  # "" if any question refuted it
    return questions[shown], replace(answer, trace=replace(answer.trace, text=text), labels=labels)


def spec_of(checkpoint: Checkpoint) -> Spec:
    """How a photo is prepared for it."""
    reading, predictor = checkpoint.declared.preprocessing, checkpoint.predictor
    if reading is WITH_CLOSE_UPS:
        reading = replace(reading, gather=WITH_EVIDENCE.gather)
    return Spec("photo", None, checkpoint.data_config, preprocessing=reading, predictor=predictor)


def _has_evidence(checkpoint: Checkpoint, scene: Scene) -> bool:
    return checkpoint.config.appearance != "none" and scene.picture is not None


def _found(of_nouns: dict[int, list[int]], tree: Tree, regions: Regions) -> Evidence:
    nodes, weights = len(tree.words), rules.weights(regions, tree)
    values, starts = np.zeros((nodes, len(regions)), np.float32), np.full(nodes, -1)
    for node, own in of_nouns.items():
        values[node, own], starts[node] = weights[own], node * len(regions)
    return Evidence(values.reshape(-1, 1), starts, np.array([-1]))


def ask(
    checkpoint: Checkpoint,
    scene: Scene,
    text: str,
    given: bool = True,
    encoders: Encoders = IN_MEMORY,
    with_rules: bool = True,
    among: Sequence[int] = (),
) -> Question | None:
    """None if there is no region to choose. The answer is one of the `given` boxes, or `among`."""
    config, model = checkpoint.data_config, checkpoint.config
    if config.features == "mattnet":
        raise InputError("This checkpoint needs MAttNet's features, which a new photo lacks.")
    tree = parse_phrases([text], encoders.stores)[0] if model.phrases else None
    if not among:
        scene = replace(scene, regions=rules.believed(scene.regions, tree if with_rules else None))
    count, of_nouns = len(scene.regions), dict[int, list[int]]()
    if tree and with_rules and _has_evidence(checkpoint, scene):
        regions, of_nouns = rules.for_nouns(scene, tree, config, encoders, given)
        scene = replace(scene, regions=regions)
    if tree and among:
        of_nouns[tree.parents.index(-1)] = list(among)
    choices = count if given else len(scene.regions)
    if not choices:
        return None
    labels = tuple(
        "" if region in scene.regions.proposed else name
        for region, name in enumerate(scene.regions.categories)
    )
    remark = checkpoint.on_unknown_labels(labels, "this photo")
    only = tuple(range(choices)) if choices < len(scene.regions) else ()
    scene = replace(scene, expressions=(Expression(text, "new", -1, choices=only),))
    (scene,), prepared = describe([scene], spec_of(checkpoint), encoders)
    if tree and of_nouns:
        prepared.evidence[FOUND] = _found(of_nouns, tree, scene.regions)
    before = zip(labels, scene.regions.categories, strict=True)
    labels = tuple(
        label if label == name else "" for label, name in before
    )  # others were predicted
    looks, tracer = Looks(checkpoint, scene, prepared, encoders), Tracer(checkpoint, prepared)
    if tree and model.closer_look and looks.can_see:
        spares_large = given and all(labels[:choices])
        prepared.evidence[closer.NAME] = closer.look(looks, tree, tracer.trace(0), spares_large)
        tracer = Tracer(checkpoint, prepared)
    return Question(looks, choices, tracer, tree or prepared.tree(0), labels, given, remark)


def _of_a_part(
    text: str, part: parts.Part, of_owner: Question, owner: Answer
) -> tuple[Question, Answer]:
    """The part of each region that answers to its owner."""
    scene, checkpoint, encoders = of_owner.scene, of_owner.looks.checkpoint, of_owner.looks.encoders
    boxes, confidences = [], []
    for region, sure in zip(owner.indices, owner.confidences, strict=True):
        own = parts.boxes_of(part, region, scene, checkpoint.data_config, encoders)
        own = own[: None if part.is_plural and len(owner.indices) == 1 else 1]
        boxes += list(own)
        confidences += [sure * parts.IS_RIGHT] * len(own)
    if not boxes:
        unseen = f"Not found: no {part.name} shows on {part.owner}." if owner.indices else None
        return of_owner, replace(
            owner,
            trace=replace(owner.trace, text=text),
            indices=(),
            warning=_said(unseen, owner.warning),
            confidence=owner.confidence * (0.5 if unseen else 1),  # a small part is easily missed
            confidences=(),
        )
    added = tuple(range(len(scene.regions), len(scene.regions) + len(boxes)))
    regions = Regions(
        np.concatenate([scene.regions.boxes, boxes]),
        (*scene.regions.categories, *[part.name] * len(boxes)),
        proposed=(*scene.regions.proposed, *added),
    )
    whole, scene = f"the {part.name} of {part.owner}", replace(scene, regions=regions)
    question = ask(checkpoint, scene, whole, False, encoders, with_rules=False, among=added)
    assert question is not None
    side = part.side and f"The {part.side} one is taken to be that on the picture's {part.side}."
    return question, Answer(
        trace=replace(question.tracer.trace(0), text=text),
        indices=added,
        warning=_said(owner.warning, side),
        confidence=owner.confidence * parts.IS_RIGHT ** len(added),
        confidences=tuple(confidences),
        labels=(*owner.labels, *[part.name] * len(added)),
    )


def reply(
    checkpoint: Checkpoint,
    scene: Scene,
    text: str,
    given: bool = True,
    encoders: Encoders = IN_MEMORY,
    flip: Sequence[int] = (),
) -> tuple[Question, Answer] | None:
    """What `ground` says, and the question behind it. None if there is no region to choose."""
    texts, joint, tree = [text], "and", None
    if checkpoint.config.phrases and not flip:
        (tree,) = parse_phrases([text], encoders.stores)
        texts, joint = rules.listed(text, tree)
        can_look = len(texts) == 1 and not given and _has_evidence(checkpoint, scene)
        if can_look and (part := parts.part_of(text, tree)):
            of_owner = reply(checkpoint, scene, part.owner, given, encoders)
            return _of_a_part(text, part, *of_owner) if of_owner else None
    if len(texts) == 1:
        question = ask(checkpoint, scene, text, given, encoders)
        answer = question and question.answer(flip)
        if answer and answer.rather and not flip:
            scene = replace(scene, regions=rules.believed(scene.regions, tree))
            question = ask(checkpoint, scene, text, given, encoders, among=answer.rather)
            answer = question and question.answer()
        return (question, answer) if question and answer else None
    scene = replace(scene, regions=rules.believed(scene.regions, None))
    if not given and _has_evidence(checkpoint, scene):
        for tree in parse_phrases(texts, encoders.stores):
            found = rules.for_nouns(scene, tree, checkpoint.data_config, encoders, given)
            scene = replace(scene, regions=found.regions)
    questions = [ask(checkpoint, scene, each, given, encoders) for each in texts]
    asked = [question for question in questions if question]
    return _joined(text, asked, joint) if asked else None


def encode_texts(
    checkpoint: Checkpoint, texts: Sequence[str], encoders: Encoders = IN_MEMORY
) -> None:
    """All the expressions' phrases as one batch through the text networks, ahead of `ask`."""
    if checkpoint.config.phrases and checkpoint.config.appearance != "none":
        trees, config = parse_phrases(texts, encoders.stores), checkpoint.data_config
        phrases = [text for tree in trees for text in (whole_query(tree), *queries(tree)) if text]
        phrases += [text for tree in trees for text in things_to_find(tree).values()]
        encoders.text_store(config.region_encoder, phrases, half=True)
        open_vocabulary.queries(config.open_detector, phrases, encoders)


def detect(
    checkpoint: Checkpoint,
    scene: Scene,
    detector: str = DataConfig.detector,
    encoders: Encoders = IN_MEMORY,
) -> Regions:
    """For a model with a closer look, also the doubtful boxes; see `rules.believed`."""
    reading = checkpoint.declared.preprocessing
    if reading is WITH_CLOSE_UPS:
        side = _DETECTOR_SIDE_FOR_A_CLOSER_LOOK
        return merged(encoders.detections(detector, side, [scene], reading.thresholds)[0])
    (found,) = encoders.detections(detector, _DETECTOR_SIDE, [scene], reading.thresholds)
    return reading.candidates(found)


def finds(checkpoint: Checkpoint, spec: Spec, rows: Sequence[int]) -> list[bool]:
    """`found`, for these expressions of a dataset."""
    chosen, encoders = select(spec, Encoders()), Encoders(OpenStore)
    asked = [(scene, e.text) for scene in chosen.scenes for e in scene.expressions]
    OpenStore.named.cache_clear()
    replies = (reply(checkpoint, *asked[row], chosen.regions != "det", encoders) for row in rows)
    return [bool(each and each[1].indices) for each in replies]

"""RefCOCO, RefCOCO+ and RefCOCOg."""

from collections import defaultdict
from dataclasses import replace

from nmtree.data.archives import DataUnpickler
from nmtree.data.catalog import Dataset
from nmtree.data.coco import read_instances
from nmtree.data.records import Expression, Source, split_images
from nmtree.errors import InputError
from nmtree.files import expecting


def read(dataset: Dataset) -> Source:
    refs_file, instances_file = dataset.files()
    listed, _ = read_instances(instances_file)
    images, expressions = {scene.id: scene for scene in listed.scenes}, defaultdict(list)
    with expecting("a complete pickle of refs", refs_file), refs_file.open() as stream:
        refs = DataUnpickler(stream, encoding="utf-8", errors="replace").load()
        for ref in refs:
            key, annotation = str(ref["image_id"]), ref["ann_id"]
            ids = images[key].regions.ids if key in images else ()
            if annotation not in ids:
                raise InputError(f"{instances_file} lacks annotation {annotation} of the refs.")
            for sentence in ref["sentences"]:
                text = sentence["sent"].strip() or sentence["raw"].strip() or "?"
                target, number = ids.index(annotation), sentence.get("sent_id", "")
                expressions[key].append(Expression(text, ref["split"], target, id=number))
    picture = dataset.pictures()
    scenes = [
        replace(images[key], expressions=tuple(expressions[key]), picture=picture(key))
        for key in sorted(expressions, key=int)
    ]
    if dataset.name == "refcocog_google":
        # Its val is all that it has to report on, so the epoch must be chosen on something else.
        only_train = [s.id for s in scenes if all(e.split == "train" for e in s.expressions)]
        moved = split_images(only_train, ("dev",))
        scenes = [s.moved(moved[s.id]) if s.id in moved else s for s in scenes]
        listed.notes.append(
            "The epoch is chosen on a tenth of the images that only the training split has."
        )
    return replace(listed, scenes=scenes, official=dataset.entry.official)

"""Decides which images are trained on and which are scored, with no photo on both sides."""

from __future__ import annotations

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from darknetpy.data.sets.copies import photo_numbers
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.labelled_images import LabelledImage

Images = list[LabelledImage]

USUAL_SHARE = 0.2


def split(
    images: Images,
    sides: Mapping[Path, str],
    sources: Sequence[Path],
    folder: Path,
    share: float | None,
    seed: int,
) -> tuple[Images, Images]:
    """Return the training and validation images: as `sides` has them, else `share` by lot."""
    paths, facts = [one.path for one in images], [one.facts for one in images]
    photos = dict(zip(paths, photo_numbers(paths, facts, [x.boxes for x in images]), strict=True))
    if one_photo := len(images) > 1 and len(set(photos.values())) == 1:
        notes.warn("All images are copies of one photo, so the score will be too high.")
        photos = {path: number for number, path in enumerate(paths)}
    train, valid, test = (
        [one for one in images if sides[one.path] == side] for side in ("train", "val", "test")
    )
    if train and valid and test:
        notes.tell(
            f"{counted(len(test), 'image')} of the test folder or list stay out of both lists."
        )
        images = [one for one in images if sides[one.path] != "test"]
    valid = valid or test
    if kept := _without_leaks(train, valid, photos):
        named = ", ".join(os.path.relpath(source, folder) for source in dict.fromkeys(sources))
        notes.tell(f"The split is the export's own: {excerpt(named, 200)}.")
        if share is not None:
            notes.warn("-valid_share has no effect, since the export states its split.")
        train = kept
    else:
        train, valid = _draw(images, photos, folder, USUAL_SHARE if share is None else share, seed)
    return (train, valid) if one_photo else (_without_repeats(train), _without_repeats(valid))


def _without_leaks(train: Images, valid: Images, photos: Mapping[Path, int]) -> Images:
    """Return the training images of a stated split, or none if that split cannot be used."""
    if not valid:
        return []
    scored = {photos[one.path]: one.path for one in valid}
    leaks = [
        f"{one.path} is a copy of {scored[photos[one.path]]}"
        for one in train
        if photos[one.path] in scored
    ]
    if not train:
        notes.tell("The export leaves no image for training, so a split is drawn.")
    elif len(leaks) > len(train) / 2:
        notes.warn(
            f"The export's split is not used: {len(leaks):,} of {len(train):,} training images "
            "are copies of validation images. A new one is drawn.",
            leaks,
        )
        return []
    elif leaks:
        notes.warn(
            f"{counted(len(leaks), 'training image')} left out, since a copy of the same photo "
            "is for scoring.",
            leaks,
        )
    return [one for one in train if photos[one.path] not in scored]


def _draw(
    images: Images, photos: Mapping[Path, int], folder: Path, share: float, seed: int
) -> tuple[Images, Images]:
    """Draw whole photos, so that each class is trained on and, where it can be, scored too."""
    top = os.path.join(folder, "")

    def lot(image: LabelledImage) -> bytes:
        """Depend on the name alone, so that images keep their side when others are added."""
        name = image.path.name if image.embedded else str(image.path).removeprefix(top)
        return hashlib.sha256(b"%d/" % seed + os.fsencode(name)).digest()

    copies: dict[int, Images] = defaultdict(list)
    for image in images:
        copies[photos[image.path]].append(image)
    classes = {
        photo: {int(class_id) for one in own for class_id in one.boxes[:, 4].tolist()}
        for photo, own in copies.items()
    }
    in_training = Counter(class_id for own in classes.values() for class_id in own)
    # A skipped row would falsify the score.
    fit = [photo for photo, own in copies.items() if not any(one.faults for one in own)]
    fit.sort(key=lambda photo: min(map(lot, copies[photo])))
    wanted, count = max(round(share * len(images)), 1), 0
    drawn: set[int] = set()
    scored: set[int] = set()
    # First a photo for each class; then up to the share; then, if none could be spared, any one.
    for turn in ("classes", "share", "any"):
        for photo in fit:
            size = len(copies[photo])
            spare = share == 1 or all(in_training[one] > 1 for one in classes[photo])
            if turn == "classes":
                take = spare and not classes[photo] <= scored
            else:
                take = spare and count + size / 2 <= wanted if turn == "share" else not drawn
            if take and photo not in drawn and len(drawn) + 1 < len(copies):
                drawn.add(photo)
                scored |= classes[photo]
                in_training.subtract(classes[photo])
                count += size
    if not drawn:
        raise DarknetError("training and scoring need two labelled images at least.", folder)
    if len(copies) < len(images):
        notes.tell(
            f"The {len(images):,} images show {counted(len(copies), 'photo')}; "
            "the copies of each stay on one side."
        )
    return (
        [one for one in images if photos[one.path] not in drawn],
        [one for one in images if photos[one.path] in drawn],
    )


def _without_repeats(images: Images) -> Images:
    """Leave out each image whose file and boxes are an earlier one's."""
    kept: dict[tuple[bytes, bytes], LabelledImage] = {}
    first_with: dict[bytes, Path] = {}
    repeats, conflicts = [], []
    for image in images:
        boxes = b"".join(sorted(row.tobytes() for row in image.boxes))
        if (same := kept.setdefault((image.facts.digest, boxes), image)) is not image:
            repeats.append(f"{image.path} is the same as {same.path}")
        elif (other := first_with.setdefault(image.facts.digest, image.path)) != image.path:
            conflicts.append(f"{image.path} is the same as {other}")
    if repeats:
        notes.tell(f"{counted(len(repeats), 'duplicate image')} left out.", repeats)
    if conflicts:
        count = counted(len(conflicts), "duplicate image")
        notes.warn(f"{count} kept, since the labels differ. Delete the wrong ones.", conflicts)
    return list(kept.values())

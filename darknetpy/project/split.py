"""Chooses the images to train and to score on, with no photo or video on both sides."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.copies import Groups, photo_numbers
from darknetpy.data.sets.videos import find_videos, folders_without_sides, straddles
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted, excerpt
from darknetpy.project import notes
from darknetpy.project.gathering import WholeSet
from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.record import SIDES

Images = list[LabelledImage]

USUAL_SHARE = 0.2

_SAYS_TRAIN = re.compile("train", re.IGNORECASE)


class SplitOptions(NamedTuple):
    share: float | None
    seed: int
    keep_stated: bool  # Take an export's split as it is, whatever leaks.
    trained: bool  # The earlier project has weights, which have seen its training images.


def split(whole: WholeSet, options: SplitOptions, folder: Path) -> dict[str, Images]:
    """Return each side's images: as the project had them, else as stated, else by lot."""
    splitter = _Splitter(whole, options)
    splitter.keep_earlier_sides()
    splitter.take_stated_sides()
    splitter.draw_the_rest()
    sides = {side: splitter.on_side(side) for side in SIDES}
    if not sides["valid"] and not any(image.guessed for image in whole.images):
        raise DarknetError("training and scoring need two labelled images at least.", folder)
    return sides


class _Splitter:
    """Images are known by their index. `sides` has None for one that is left out."""

    def __init__(self, whole: WholeSet, options: SplitOptions) -> None:
        self.whole, self.images, self.options = whole, whole.images, options
        self.sides: dict[int, str | None] = {}
        self.test_share = 0.0
        paths, facts = [x.path for x in self.images], [x.facts for x in self.images]
        self.photos = photo_numbers(paths, facts, [image.boxes for image in self.images])
        self.one_photo = len(paths) > 1 and len(set(self.photos)) == 1
        if self.one_photo:
            notes.warn("All images are copies of one photo, so the score will be too high.")
            self.photos = list(range(len(paths)))
        self.videos = find_videos(paths, facts, self.photos)
        self.groups = self._joined(self.videos)
        self._set_guesses_apart()

    def _joined(self, videos: Iterable[Sequence[int]]) -> list[int]:
        """Return a number for each image, which it shares with its copies and its video."""
        groups = Groups(len(self.images))
        for index, photo in enumerate(self.photos):
            groups.join(photo, index)
        for video in videos:
            for frame in video:
                groups.join(video[0], frame)
        return groups.numbers()

    def _set_guesses_apart(self) -> None:
        self.guesses = {index for index, image in enumerate(self.images) if image.guessed}
        labelled = {photo for index, photo in enumerate(self.photos) if index not in self.guesses}
        if outranked := {index for index in self.guesses if self.photos[index] in labelled}:
            count = counted(len(outranked), "image")
            notes.tell(f"{count} with guessed labels left out, since a person labelled the photo.")
        self.sides.update(dict.fromkeys(outranked))
        self.guesses -= outranked

    def keep_earlier_sides(self) -> None:
        for index, image in enumerate(self.images):
            known = self.whole.known.get(image.path)
            if not known or index in self.sides:
                continue
            if index in self.guesses:  # It can neither be scored now, nor be trained on.
                if known.side != "train":
                    self.sides[index] = None
            elif self.options.trained or not known.guessed:
                self.sides[index] = known.side
        self.earlier = {index: side for index, side in self.sides.items() if side}
        videos = len(self.videos)
        held_out = [self.earlier[i] != "train" if i in self.earlier else None for i in self._all()]
        leaking = [video for video in self.videos if straddles(video, held_out, videos)]
        if leaking and not self.options.keep_stated:
            notes.warn(
                f"The project's split has frames of {counted(len(leaking), 'video')} on both "
                "sides, so its score is too high. -fresh draws a new one, for a new model.",
                [self.images[video[0]].path for video in leaking],
            )

    def take_stated_sides(self) -> None:
        stated = {
            index: side
            for index, image in enumerate(self.images)
            if not image.guessed and (side := self.whole.stated.get(image.path))
        }
        if "valid" not in stated.values():
            stated = {index: side.replace("test", "valid") for index, side in stated.items()}
        if not stated:
            return
        if moved := sum(stated.get(index, side) != side for index, side in self.earlier.items()):
            count = counted(moved, "image")
            notes.tell(f"The export gives {count} another side, which only -fresh would take.")
        if not self.options.keep_stated:
            stated = self._without_unsplit_sets(stated)
        stated |= self.earlier
        leaks = {} if self.options.keep_stated else self._leaks(stated)
        lost = {index: other for index, other in leaks.items() if stated[index] == "train"}
        examples = [self._relation(index, other) for index, other in lost.items()]
        train = sum(side == "train" for side in stated.values())
        if not train or len(lost) > train / 2:
            self.test_share = sum(side == "test" for side in stated.values()) / len(stated)
            if not train:
                notes.tell("The export leaves no image for training, so a split is drawn.")
            else:
                notes.tell(
                    f"The export's split is not used: {len(lost):,} of {train:,} training images "
                    "share a photo or a video with held-out ones. -keep_split would keep it.",
                    examples,
                )
            return
        if not self.earlier:
            named = excerpt(", ".join(dict.fromkeys(self.whole.stated_by)), 200)
            notes.tell(f"The split is the export's own: {named}.")
        if left_out := [index for index in leaks if index not in self.earlier]:
            notes.tell(
                f"{counted(len(left_out), 'image')} left out, since the same photo or video is on "
                "the other side. -keep_split would keep them.",
                [self._relation(index, leaks[index]) for index in left_out],
            )
        self.sides = {**stated, **dict.fromkeys(left_out), **self.sides}

    def _without_unsplit_sets(self, stated: dict[int, str]) -> dict[int, str]:
        """Leave to the lot a set that has no split, beside one that has, if it has own classes."""
        held_out = [index for index, side in stated.items() if side != "train"]
        scored, sets = self._classes(held_out), defaultdict(list)
        for index in stated:
            sets[folders_without_sides(self.images[index].path)].append(index)
        return {
            index: stated[index]
            for members in sets.values()
            if any(stated[x] != "train" for x in members)
            or self._classes(members) <= scored
            or any(map(_SAYS_TRAIN.search, self.images[members[0]].path.parts[-4:-1]))
            for index in members
        }

    def _leaks(self, sides: dict[int, str]) -> dict[int, int]:
        """Return the images that must go so that no group is on both sides, each with a rival."""
        held_out = [sides[i] != "train" if i in sides else None for i in self._all()]
        groups = self._joined(x for x in self.videos if straddles(x, held_out, len(self.videos)))
        # An image that has been trained on stays, so there it is the new one that goes.
        trained = {groups[i]: i for i, side in self.earlier.items() if side == "train"}
        leaks = {
            index: trained[groups[index]]
            for index in sides
            if held_out[index] and index not in self.earlier and groups[index] in trained
        }
        scored = {groups[index]: index for index in sides if held_out[index] and index not in leaks}
        return leaks | {
            index: scored[groups[index]]
            for index in sides
            if not held_out[index] and groups[index] in scored
        }

    def _relation(self, index: int, other: int) -> str:
        words = "a copy of" if self.photos[index] == self.photos[other] else "of the video of"
        return f"{self.images[index].path} is {words} {self.images[other].path}"

    def draw_the_rest(self) -> None:
        self._follow_groups()
        free = [i for i in self._all() if i not in self.sides and i not in self.guesses]
        if self.options.share is not None and (self.earlier or not free):
            cause = "the project keeps its split" if self.earlier else "the export states its split"
            scope = "is only for new images" if self.earlier else "has no effect"
            notes.warn(f"-valid_share {scope}, since {cause}.")
        share = USUAL_SHARE if self.options.share is None else self.options.share
        for side, own_share in (("test", self.test_share), ("valid", share)):
            is_first = side not in self.sides.values()
            wanted = max(round(own_share * len(free)), int(is_first and side == "valid"))
            if free and wanted:
                rest = [index for index in free if index not in self.sides]
                self.sides.update(dict.fromkeys(self._hold_out(rest, wanted, is_first), side))
        self.sides.update({index: "train" for index in free if index not in self.sides})
        self._tell_of_groups(free)
        self._place_guesses()

    def _follow_groups(self) -> None:
        """Put each new copy or frame where the others of its photo or video are."""
        for numbers in (self.photos, self.groups):
            taken = defaultdict(set)
            for index, side in self.sides.items():
                if side:
                    taken[numbers[index]].add(side)
            for index in self._all():
                is_free = index not in self.sides and index not in self.guesses
                if is_free and (own := taken.get(numbers[index])):
                    self.sides[index] = min(own, key=SIDES.index)

    def _hold_out(self, free: Sequence[int], wanted: int, is_first: bool) -> list[int]:
        """Draw whole groups; or the end of each video, if there are too few to spare one."""
        drawn = self._draw(free, self.groups, wanted, is_first)
        frames = {frame for video in self.videos for frame in video}.intersection(free)
        if not is_first or len(drawn) >= wanted / 3 or len(frames) <= len(free) / 2:
            return drawn or self._draw(free, self.groups, wanted, is_first, at_any_cost=is_first)
        notes.warn(
            "No whole video can be spared for scoring, so the end of each is held out. Expect a "
            "lower score on other videos, and add some."
        )
        ends = set()
        for video in self.videos:
            own = [frame for frame in video if frame in frames]
            ends.update(own[len(own) - round(len(own) * wanted / len(frames)) :])
        photos = {self.photos[frame] for frame in ends}
        drawn = [index for index in free if self.photos[index] in photos]
        if self._classes(drawn) and len(drawn) < len(free):  # Backgrounds alone give no score.
            return drawn
        return self._draw(free, self.photos, wanted, is_first, at_any_cost=True)

    def _draw(
        self,
        free: Sequence[int],
        numbers: Sequence[int],
        wanted: int,
        is_first: bool,
        at_any_cost: bool = False,
    ) -> list[int]:
        """Draw groups by lot, so that each class is trained on and, where it can be, scored too."""
        groups: dict[int, list[int]] = defaultdict(list)
        for index in free:
            groups[numbers[index]].append(index)
        classes = {number: self._classes(members) for number, members in groups.items()}
        in_training = Counter(class_id for own in classes.values() for class_id in own)
        in_training.update(self._classes(i for i, side in self.sides.items() if side == "train"))
        scored = self._classes(i for i, side in self.sides.items() if side == "valid")
        # A skipped row would falsify the score.
        fit = [x for x in groups if not any(self.images[index].faults for index in groups[x])]
        fit.sort(key=lambda number: min(map(self._lot, groups[number])))
        if at_any_cost:
            fit.sort(key=lambda number: (not classes[number], len(groups[number])))
            # The only group with boxes is needed for training.
            with_boxes = sum(map(bool, classes.values()))
            spared = [number for number in fit if with_boxes > 1 or not classes[number]]
            return groups[spared[0]] if spared and len(groups) > 1 else []
        drawn: dict[int, None] = {}
        count = 0
        for for_a_class in (True, False):
            for number in fit:
                size = len(groups[number])
                spare = wanted >= len(free) or all(in_training[x] > 1 for x in classes[number])
                if for_a_class:
                    take = not classes[number] <= scored and size <= max(len(free) / 2, 1)
                    take = take and (size == 1 or count + size <= max(wanted, len(free) / 2))
                else:
                    take = count + size / 2 <= wanted
                is_last = is_first and len(drawn) + 1 == len(groups)
                if spare and take and number not in drawn and not is_last:
                    drawn[number] = None
                    scored |= classes[number]
                    in_training.subtract(classes[number])
                    count += size
        return [index for number in drawn for index in groups[number]]

    def _lot(self, index: int) -> bytes:
        """Depend on the file's content alone, so that no move or renaming changes the lot."""
        return hashlib.sha256(b"%d/" % self.options.seed + self.images[index].facts.digest).digest()

    def _classes(self, indices: Iterable[int]) -> set[int]:
        return {int(x) for index in indices for x in self.images[index].boxes[:, 4].tolist()}

    def _tell_of_groups(self, drawn: Collection[int]) -> None:
        if (photos := len({self.photos[index] for index in drawn})) < len(drawn):
            notes.tell(
                f"The {len(drawn):,} images show {counted(photos, 'photo')}; "
                "the copies of each stay on one side."
            )
        whole = [x for x in self.videos if len({self.sides.get(frame) for frame in x}) == 1]
        if drawn and whole:
            notes.tell(
                f"{sum(map(len, whole)):,} images are frames of {counted(len(whole), 'video')}; "
                "each video stays on one side."
            )

    def _place_guesses(self) -> None:
        """Guesses are only trained on, and not even that if their video is held out."""
        scored = {self.groups[i] for i, side in self.sides.items() if side in ("valid", "test")}
        scored -= {self.groups[i] for i, side in self.sides.items() if side == "train"}
        for index in self.guesses - set(self.sides):
            self.sides[index] = None if self.groups[index] in scored else "train"
        used = sum(self.sides[index] == "train" for index in self.guesses)
        if used:
            count = counted(used, "image")
            notes.tell(f"{count} with a model's unedited guesses: trained on, and never scored.")
        if unused := len(self.guesses) - used:
            count = counted(unused, "image")
            notes.tell(f"{count} with guesses left out, since their photo or video is held out.")

    def on_side(self, side: str) -> Images:
        images = [image for index, image in enumerate(self.images) if self.sides[index] == side]
        return images if self.one_photo else _without_repeats(images)

    def _all(self) -> range:
        return range(len(self.images))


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

"""No box lands off its object, whatever the EXIF tag and the stated size."""

import numpy as np
import pytest
from PIL import Image
from readers.objects import CAT, CAT_BOX, DOG, coco, voc

from darknetpy.data.media.images import read_image

NEAR = ("cat", 20, 10, 60, 40)  # It fits the picture either way round.
UPSIDE_DOWN = ("cat", 140, 60, 180, 90)
LOW = ("cat", 20, 150, 60, 190)  # It fits only the upright one.


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_on_the_stored_picture_follow_its_pixels(read, put, orientation):
    pixels, exif = np.zeros((100, 200), np.uint8), Image.Exif()
    pixels[10:60, 20:120], exif[0x112] = 255, orientation
    for stem in "ab":
        Image.fromarray(pixels).save(path := put(f"{stem}.jpg", b""), exif=exif)
    put("a.xml", voc(CAT))
    put("b.txt", f"0 {CAT_BOX}")
    put("classes.txt", "cat")
    rows, columns = np.nonzero(read_image(path)[..., 0] > 128)
    seen = "cat", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert read(exif="stored").boxes == {"a": [seen], "b": [seen]}


def test_each_export_shows_once_how_it_treats_exif(read, photos, put):
    for folder, size in (("old", (200, 100)), ("new", (100, 200))):
        photos(f"{folder}/{folder}6", orientation=6)
        photos(f"{folder}/{folder}3", orientation=3)
        put(f"{folder}/{folder}6.xml", voc(NEAR, size=size))
        put(f"{folder}/{folder}3.xml", voc(NEAR))
    turned = ("cat", 60, 20, 90, 60)
    assert read().boxes == {"old6": [turned], "old3": [UPSIDE_DOWN], "new6": [NEAR], "new3": [NEAR]}


@pytest.mark.parametrize(("other", "tool"), [(LOW, ""), (NEAR, "Label Studio")])
def test_a_stored_size_with_boxes_on_the_upright_photo(read, photos, put, other, tool):
    photos("a", "b", orientation=6)
    put("all.json", coco({"a": [NEAR], "b": [other]}, info={"contributor": tool}))
    assert read().boxes == {"a": [NEAR], "b": [other]}


def test_an_export_that_does_not_show_it(read, refusal, photos, put):
    photos("a", orientation=3)
    put("a.xml", voc(NEAR))
    assert "Give -exif upright" in refusal()
    assert read(exif="upright").boxes == {"a": [NEAR]}
    for number in range(20):
        photos(f"{number}")
        put(f"{number}.xml", voc(NEAR))
    found = read()
    assert "a" not in found.images and "Left out: 1 image with an EXIF rotation" in found.said


def test_images_rotated_or_resized_after_labelling(refusal, photos, put):
    photos("a", size=(100, 200))
    put("a.xml", voc(CAT))
    assert "rotated after labelling" in refusal()
    photos("a", size=(100, 50))
    put("a.xml", voc(DOG, size=(0, 0)))
    assert "resized after labelling" in refusal()


def test_a_wrong_size_is_wrong_for_the_whole_export(read, photos, put):
    photos("a", "b")
    put("all.json", coco({"a": [NEAR], "b": [DOG]}, size=(100, 50)))
    assert read().boxes == {"a": [NEAR], "b": [DOG]}


def test_images_and_boxes_shrunk_under_their_old_size(read, photos, put):
    images = {f"{x}": [("cat", x, 10, 100 + 5 * x, 60)] for x in range(10)}
    photos(*images)
    put("all.json", coco(images, size=(800, 400)))
    assert read().boxes == images

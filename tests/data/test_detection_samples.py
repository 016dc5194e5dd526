import cv2
import numpy as np
import pytest

from benchmarks.shapes import HEAD, convolution
from darknetpy.data.augment import effects
from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.augment.tiling import tile_scales
from darknetpy.data.augment.views import View, ViewRanges, draw_views
from darknetpy.data.sets.dataset import load_training_set
from darknetpy.data.stream import BatchRequest, stream_batches
from darknetpy.model.spec import read_spec
from darknetpy.ops.runtime import native
from project import tiny_cfg

SIZE = 96, 64
STILL = {"hue": 0, "saturation": 1, "exposure": 1}


def samples_of(folder, head="jitter=0.3\nresize=1.5\n", seed=0, scales=(), **net):
    """Of one black picture, on which a white rectangle is labelled."""
    picture = np.zeros((120, 120, 3), np.uint8)
    picture[30:66, 24:72] = 255
    cv2.imwrite(str(folder / "a.png"), picture)
    (folder / "a.txt").write_text("1 0.4 0.4 0.4 0.3\n")
    (folder / "train.txt").write_text(f"{folder / 'a.png'}\n")
    layers = convolution(8, stride=2) + HEAD.replace("jitter=.1\n", head)
    (folder / "net.cfg").write_text(tiny_cfg(layers, **{"width": 96, "height": 64, **STILL, **net}))
    return DetectionSamples(
        load_training_set(folder / "train.txt", 3, 200),
        read_spec(folder / "net.cfg"),
        seed,
        tile_scales=scales,
    )


def painted(truths):
    mask = np.zeros(SIZE[::-1], bool)
    for x, y, w, h, _ in truths * (*SIZE, *SIZE, 1):
        mask[
            max(round(y - h / 2), 0) : round(y + h / 2), max(round(x - w / 2), 0) : round(x + w / 2)
        ] = True
    return mask


@pytest.mark.parametrize(
    "net",
    [{}, {"letter_box": 1}, {"mixup": 1}, {"mosaic": 1, "mosaic_bound": 1},
     {"mosaic": 1, "mosaic_bound": 1, "letter_box": 1}, {"scales": (1.0, 0.5)},
     {"scales": (1.0,), "mosaic": 1, "mosaic_bound": 1}],
    ids=str,
)  # fmt: skip
def test_boxes_follow_their_objects(tmp_path, net, kernels):
    samples = samples_of(tmp_path, **net)
    grown = np.ones((5, 5), np.uint8)
    most = 0
    for index in range(60):
        image, truths = samples.sample(index, SIZE)
        white, boxed = image[..., 0] > 100, painted(truths)
        # Apart from the edges, the two are the same.
        assert not cv2.erode((white ^ boxed).astype(np.uint8), grown, borderValue=0).any()
        assert (truths[:, 4] == 1).all()
        most = max(most, len(truths))
    assert most >= (2 if "mixup" in net or "mosaic" in net else 1)


def test_without_augmentation_a_sample_is_the_resized_image(tmp_path):
    image, truths = samples_of(tmp_path, "jitter=0\n", flip=0).sample(0, (120, 120))
    assert (image == cv2.imread(str(tmp_path / "a.png"))).all()
    np.testing.assert_allclose(truths, [[0.4, 0.4, 0.4, 0.3, 1]], atol=1e-6)


def test_letter_box_keeps_the_aspect_and_pads_with_the_mean(tmp_path):
    image, truths = samples_of(tmp_path, "jitter=0\n", letter_box=1).sample(0, SIZE)
    assert truths[0, 2] * 96 / (truths[0, 3] * 64) == pytest.approx(4 / 3, rel=0.01)
    assert (image[:, :15] == round(255 * 0.12)).all()


def test_half_are_flipped_and_half_are_mosaics(tmp_path):
    plain = samples_of(tmp_path, "jitter=0\n")
    assert np.mean([plain.sample(i, SIZE)[1][0, 0] > 0.5 for i in range(300)]) == pytest.approx(
        0.5, abs=0.1
    )
    mosaic = samples_of(tmp_path, "jitter=0\n", mosaic=1, flip=0)
    whole = mosaic.dataset.boxes[0]
    untouched = [np.allclose(mosaic.sample(i, SIZE)[1].sum(0), whole) for i in range(300)]
    assert np.mean(untouched) == pytest.approx(0.5, abs=0.1)


def test_max_limits_the_boxes_of_a_mosaic(tmp_path):
    samples = samples_of(tmp_path, "jitter=0.3\nmax=2\n", mosaic=1)
    assert max(len(samples.sample(index, SIZE)[1]) for index in range(60)) == 2


@pytest.mark.parametrize("net", [{}, {"blur": 9, "gaussian_noise": 20}], ids=str)
def test_a_seed_gives_the_same_batches_with_any_threads_and_cache(tmp_path, net):
    def batches(seed, threads, cache=0):
        samples = samples_of(tmp_path, seed=seed, mosaic=1, hue=0.1, exposure=1.5, **net)
        samples.sources.cache_bytes = cache
        requests = [BatchRequest(range(start, start + 8), SIZE) for start in (0, 8, 16)]
        stream = stream_batches(samples, requests, channels=3, threads=threads)
        return [tensor.numpy().tobytes() for batch in stream for tensor in batch]

    assert len(batches(1, 1)) == 6
    assert batches(1, 1) == batches(1, 4) == batches(1, 3, cache=10**6) != batches(2, 1)


def test_random_sizes(tmp_path):
    samples = samples_of(tmp_path, "random=1\n", width=416, height=416, max_batches=3000)
    sides = [samples.size_at(iteration)[0] for iteration in range(3000)]
    assert set(sides[:10]) == set(sides[2910:]) == {608}
    assert set(sides) == set(range(320, 609, 32)) <= {width for width, _ in samples.sizes()}
    assert all(len(set(sides[start : start + 10])) == 1 for start in range(0, 3000, 10))
    assert samples.sizes()[-1] == (608, 608)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "net",
    [{}, {"mixup": 1}, {"mosaic": 1, "flip": 0}, {"mosaic": 1, "mosaic_bound": 1, "letter_box": 1}],
    ids=str,
)
@pytest.mark.parametrize("scales", [(), (2.0, 1.0, 0.5)], ids=["whole", "tiles"])
def test_native_samples_equal_their_references(tmp_path, net, channels, scales):
    rng = np.random.default_rng(0)
    for number, sides in enumerate([(50, 70), (300, 40), (1, 1), (97, 131)]):
        cv2.imwrite(str(tmp_path / f"{number}.png"), rng.integers(0, 256, (*sides, 3), np.uint8))
        rows = rng.uniform(0.2, 0.6, (3 * number, 4))
        lines = (f"{i % 3} {x} {y} {w} {h}\n" for i, (x, y, w, h) in enumerate(rows))
        (tmp_path / f"{number}.txt").write_text("".join(lines))
    (tmp_path / "all.txt").write_text("".join(f"{tmp_path}/{n}.png\n" for n in range(4)))
    samples_of(tmp_path, "jitter=0.45\nresize=1.5\nmax=7\n", channels=channels, **net)
    dataset = load_training_set(tmp_path / "all.txt", 3, 200)
    samples = DetectionSamples(dataset, read_spec(tmp_path / "net.cfg"), 2**70, tile_scales=scales)
    for index in [*range(40), 2**40]:
        image, truths = samples.sample(index, SIZE, index % 4 == 3)
        with native.references_only():
            reference_image, reference_truths = samples.sample(index, SIZE, index % 4 == 3)
        # Mixup rounds halves to the even level, which parts 0.5 and 1.5 by two.
        assert np.abs(image.astype(int) - reference_image).max() <= 1 + ("mixup" in net)
        np.testing.assert_allclose(truths, reference_truths, atol=1e-6)


def test_native_views_equal_their_references():
    ranges, colours = ViewRanges(0.3, 1.5, True, True, 0.1, 1.5, 2), []
    for index, sizes in enumerate(np.random.default_rng(0).integers(1, 700, (200, 4, 2)).tolist()):
        ours = list(map(View._make, draw_views(5, index, sizes, SIZE, ranges)))
        references = draw_views.reference(5, index, sizes, SIZE, ranges)
        assert ours == [view._replace(colour=tuple(np.float32(view.colour))) for view in references]
        colours += [view.colour for view in ours]
    hues, saturations, exposures = np.array(colours).T
    assert (hues.min(), hues.max()) == pytest.approx((-0.1, 0.1), abs=0.002)
    assert (saturations.min(), saturations.max()) == pytest.approx((1 / 1.5, 1.5), abs=0.01)
    assert np.mean(exposures > 1) == pytest.approx(0.5, abs=0.06)


def test_closing_samples_are_not_mixed(tmp_path, kernels):
    samples = samples_of(tmp_path, "jitter=0\n", mixup=1)
    for closing, counts in (False, {1, 2}), (True, {1}):
        assert {len(samples.sample(index, SIZE, closing)[1]) for index in range(40)} == counts


def test_closing_samples_have_little_jitter(tmp_path, kernels):
    mild = samples_of(tmp_path, "jitter=0.1\n")
    pictures = [mild.sample(index, SIZE)[0] for index in range(5)]
    strong = samples_of(tmp_path, "jitter=0.3\n")
    for index, expected in enumerate(pictures):
        assert np.array_equal(strong.sample(index, SIZE, closing=True)[0], expected)
        assert not np.array_equal(strong.sample(index, SIZE)[0], expected)


def test_without_a_max_key_every_box_is_kept(tmp_path):
    spec = samples_of(tmp_path, "jitter=0\n", mixup=1) and read_spec(tmp_path / "net.cfg")
    (tmp_path / "a.txt").write_text("".join(f"1 {n / 400} 0.4 0.1 0.1\n" for n in range(50, 350)))
    samples = DetectionSamples(load_training_set(tmp_path / "train.txt", 3, None), spec, 0)
    assert {len(samples.sample(index, SIZE)[1]) for index in range(20)} == {300, 600}


def test_tiles_show_objects_at_their_own_scale_and_some_background(tmp_path):
    spec = samples_of(tmp_path, "jitter=0\nmax=1\n") and read_spec(tmp_path / "net.cfg")
    picture = np.zeros((1000, 2000, 3), np.uint8)
    picture[100:110, 300:320] = picture[800:810, 1500:1520] = 255
    cv2.imwrite(str(tmp_path / "a.png"), picture)
    (tmp_path / "a.txt").write_text("1 0.155 0.105 0.01 0.01\n1 0.755 0.805 0.01 0.01\n")
    samples = DetectionSamples(load_training_set(tmp_path / "train.txt", 3, None), spec, 0, 0, [1])
    images, truths = zip(*(samples.sample(index, SIZE) for index in range(200)), strict=True)
    assert [image.any() for image in images] == [len(own) == 1 for own in truths]
    boxes = np.concatenate(truths)
    assert len(boxes) == pytest.approx(150, abs=20)
    assert np.median(boxes[:, 2:4] * SIZE, axis=0) == pytest.approx((20, 10), abs=0.01)
    assert (boxes[:, :2].std(0) > 0.25).all()  # anywhere in the tile, not in its middle


def test_tiles_come_more_often_from_pictures_with_many_or_rare_boxes(tmp_path, kernels):
    spec = samples_of(tmp_path, "jitter=0\n") and read_spec(tmp_path / "net.cfg")
    for shade, classes in enumerate([[], [0], [0] * 5, [1]]):
        cv2.imwrite(str(tmp_path / f"{shade}.png"), np.full((200, 200, 3), shade, np.uint8))
        rows = (f"{own} .5 {(row + 1) / 8} .1 .1\n" for row, own in enumerate(classes))
        (tmp_path / f"{shade}.txt").write_text("".join(rows))
    (tmp_path / "train.txt").write_text("".join(f"{tmp_path}/{shade}.png\n" for shade in range(4)))
    samples = DetectionSamples(load_training_set(tmp_path / "train.txt", 3, None), spec, 0, 0, [1])
    shades = [samples.sample(index, SIZE)[0].max() for index in range(800)]
    assert np.bincount(shades) / 50 == pytest.approx([1, 2, 6, 7], abs=0.6)


@pytest.mark.parametrize(
    ("sides", "picture", "scales"),
    [
        ([10, 30], (1920, 1080), (1,)),
        ([50, 200], (4000, 3000), (0.25,)),
        ([10, 700], (1920, 1080), (1, 0.5, 0.25)),
        ([10, 1000], (1000, 1000), (1, 0.5, 0.25)),
        ([80, 300], (1920, 1080), ()),
        ([5, 8], (400, 300), ()),
        ([], (1920, 1080), ()),
    ],
)
def test_only_the_scales_that_the_boxes_need_are_chosen(sides, picture, scales):
    assert tile_scales([(side, side) for side in sides * 10], [picture], (416, 416)) == scales


def test_noise_only_brightens():
    noisy = effects.add_noise(np.full((99, 99, 3), 100, np.uint8), 30, np.random.default_rng(0))
    assert noisy.min() == 100 and noisy.mean((0, 1)) == pytest.approx([112] * 3, abs=0.7)


def test_blur_spares_boxes_or_is_limited_by_them():
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    box = np.array([[0.5, 0.5, 0.5, 0.5, 0]], np.float32)
    blurred = effects.blur(image, effects.BACKGROUND, box)
    assert (blurred[16:48, 16:48] == image[16:48, 16:48]).all() and blurred[:16].std() < 20
    assert (effects.blur(image, 30, box) == cv2.GaussianBlur(image, (5, 5), 0)).all()
    assert effects.blur(image, 30, box / 8) is image

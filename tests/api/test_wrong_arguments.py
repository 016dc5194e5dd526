"""Whatever one argument is replaced by, a public function works or raises DarknetError."""

import ctypes
import inspect

import numpy as np
import pytest
import torch

import darknetpy
from darknetpy import DarknetError, darknet

PICTURE = "images/train0.jpg"
ODD_VALUES = [None, "0.5", b"\0", -3, 2.5, float("nan"), [None], {"a": None}, object(), np.ones(2)]


def assert_refuses_cleanly(function, /, **arguments):
    """`arguments` are right. Each parameter must refuse at least one of the odd values."""
    function(**arguments)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL or parameter.annotation == "object":
            continue
        refusals = 0
        for odd in ODD_VALUES:
            if name in ("plots", "review", "path") and isinstance(odd, str):
                continue  # a good name for an output
            try:
                function(**{**arguments, name: odd})
            except DarknetError:
                refusals += 1
            except Exception as error:
                pytest.fail(f"{function.__name__}({name}={odd!r}) raised {error!r}")
        assert refusals or name == "map", f"{function.__name__} takes any {name}"


def test_the_apis_functions(model, tmp_path):
    files = {"cfg": "net.cfg", "weights": "net.weights", "device": "cpu"}
    assert_refuses_cleanly(darknetpy.load, **files)
    assert_refuses_cleanly(darknetpy.Detector, **files)
    assert_refuses_cleanly(darknetpy.Detector(**files).detect, image=PICTURE)
    assert_refuses_cleanly(darknetpy.evaluate, data="obj.data", **files)
    assert_refuses_cleanly(darknetpy.Dataset, data="obj.data", cfg="net.cfg")
    network, images = darknetpy.load(**files), torch.rand(1, 3, 32, 32)
    assert_refuses_cleanly(darknetpy.Detector, cfg=network)
    assert_refuses_cleanly(network.forward, images=images)
    assert_refuses_cleanly(network.loss, images=images, truths=torch.zeros(1, 1, 5))
    assert_refuses_cleanly(network.save_weights, path=tmp_path / "net.weights")
    (cfg := tmp_path / "net.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n")
    classifier = darknetpy.load(cfg, device="cpu")
    assert_refuses_cleanly(darknetpy.Classifier, cfg=classifier)
    assert_refuses_cleanly(darknetpy.Classifier(classifier).classify, image=PICTURE)


def test_tensors_that_do_not_suit_a_network_are_explained(model, tmp_path):
    network, images = darknetpy.load("net.cfg", device="cpu"), torch.rand(2, 3, 32, 32)
    for run in (network, network.for_inference()):
        for wrong in (images[0], images.permute(0, 2, 3, 1), images.byte(), images.numpy()):
            with pytest.raises(DarknetError, match=r"float tensor of \(images, 3, height, width\)"):
                run(wrong)
    for wrong in (torch.zeros(2, 5), torch.zeros(1, 4, 5), torch.zeros(2, 4, 6)):
        with pytest.raises(DarknetError, match=r"\(2, boxes, 5\)"):
            network.loss(images, wrong)
    layers = "[maxpool]\nsize=1\n[maxpool]\nsize=2\nstride=2\n[upsample]\n[route]\nlayers=-1,0\n"
    (cfg := tmp_path / "net.cfg").write_text(f"[net]\nwidth=8\nheight=8\nchannels=3\n{layers}")
    with pytest.raises(DarknetError, match=r"net\.cfg:1[12]"):
        darknetpy.load(cfg, device="cpu")(torch.rand(1, 3, 9, 9))


def test_darknet_pys_functions(model):
    net, names, colours = darknet.load_network("net.cfg", "obj.data", "net.weights")
    image, meta = darknet.load_image(PICTURE, 48, 32), darknet.load_meta("obj.data")
    rows, count = darknet.detect_image(net, names, image, 0.25)[:3], ctypes.pointer(ctypes.c_int())
    found = darknet.make_network_boxes(net, 0.25, count)
    right = {
        "net": net, "network": net, "image": image, "im": image, "meta": meta, "path": PICTURE,
        "class_names": names, "names": names, "colors": colours, "detections": found, "num": 1,
        "cfg": "net.cfg", "config_file": "net.cfg", "weights": "net.weights", "clear": 0,
        "data_file": "obj.data", "w": 4, "h": 4, "c": 3, "batch": 1, "batch_size": 1, "map": None,
        "thresh": 0.3, "hier": 0.5, "overlap_thresh": 0.5, "relative": 0, "letter": 0, "total": 1,
        "classes": 3, "class_id": 9, "bbox": rows[0][2], "data": image.data,
        "arr": np.zeros((4, 4, 3)),
    }  # fmt: skip
    particular = {
        "copy_image_from_bytes": {"image": darknet.make_image(2, 2, 3), "data": bytes(12)},
        "decode_detection": {"detections": [("disc", 0.5, (1, 2, 3, 4))]},
        "detect": {"image": PICTURE},
        "draw_boxes": {"detections": rows, "image": np.zeros((9, 9, 3), np.uint8)},
        "get_network_boxes": {"num": count},
        "make_network_boxes": {"num": count},
        "non_max_suppression_fast": {"detections": rows},
        "print_detections": {"detections": rows},
    }
    lasting = "performDetect", "set_gpu", "set_output_stream"  # they change the module's state
    for name in sorted({*darknet.__all__} - {*lasting, "c_array", "POINTER", "pointer"}):
        if inspect.isfunction(function := getattr(darknet, name)):
            values = right | particular.get(name, {})
            wanted = inspect.signature(function).parameters.keys() & values.keys()
            if wanted:
                assert_refuses_cleanly(function, **{key: values[key] for key in wanted})

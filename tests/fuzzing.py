"""Feeds any bytes to a reader, which must give a sound result or our own error.

The property tests run these briefly. For a long, coverage-guided run, `pip install atheris`, then:

    PYTHONPATH=.:tests python -m fuzzing cfg -max_total_time=600
"""

import logging
import math
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from darknetpy.errors import DarknetError


def read_as_cfg(path):
    from darknetpy.model.spec import read_spec

    spec = read_spec(path)
    assert all(min(layer.shape) > 0 for layer in spec.layers)
    assert len(list(spec.table())) > len(spec.layers)


def read_as_labels(path):
    from darknetpy.formats.labels import read_labels

    labels = read_labels(path, classes=3)
    for box in labels.boxes:
        assert box.class_id in range(3) and box.w >= 0 and box.h >= 0
        assert all(math.isfinite(value) and abs(value) <= 2 for value in box[:4])
    assert all(fault.line >= 1 for fault in labels.faults)


def read_as_weights(path):
    import numpy as np

    from darknetpy.formats.weights import count_layers, read_weights

    weights = read_weights(path)
    assert np.isfinite(weights.values).all()
    assert path.stat().st_size - weights.values.nbytes in (16, 20)
    assert count_layers(weights, [2, 0, 3, 0], "net.cfg", partial=True) in (1, 4)


def read_as_data(path):
    from darknetpy.formats.datafile import read_data

    data = read_data(path)
    assert data.integer("classes", 1, low=1) >= 1
    assert isinstance(data.folder("backup", "backup"), Path)
    assert data.file("train").exists()


def read_as_names(path):
    from darknetpy.formats.names import read_names

    names = read_names(path, 3)
    assert len(names) == 3 and all(names)


def read_as_list(path):
    from darknetpy.data.sets.dataset import load_validation_set

    assert len(load_validation_set(path, 3))


def read_as_image(path):
    from darknetpy.data.media.images import read_image

    assert read_image(path).shape[2] == 3


def seeds(kind):
    """Sound files of a kind, for mutations to start from."""
    if kind == "image":
        import cv2
        import numpy as np

        pixels = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
        suffixes = ".jpg", ".png", ".bmp", ".tif", ".webp", ".ppm"
        return [cv2.imencode(suffix, pixels)[1].tobytes() for suffix in suffixes]
    return _SEEDS[kind]


_SEEDS = {
    "cfg": [
        b"[net]\nbatch=4\nwidth=32\nheight=32 # px\nchannels=3\nlearning_rate=0,001\npolicy=steps\n"
        b"steps=8,9\nscales=.1,.1\n[convolutional]\nbatch_normalize=1\nfilters=8\nsize=3\npad=1\n"
        b"groups=1\nactivation=mish\n[maxpool]\nsize=2\nstride=2\n[upsample]\nstride=2\n"
        b"[shortcut]\nfrom=-3\n[route]\nlayers=-1,0\ngroups=2\ngroup_id=1\n[reorg]\nstride=1\n"
        b"[yolo]\nmask=1\nanchors=4,4, 8,8\nnum=2\nclasses=3\n",
        b"[net]\nwidth=8\nheight=8\nchannels=1\n[crop]\ncrop_width=4\ncrop_height=4\n[avgpool]\n"
        b"[dropout]\nprobability=.5\n[connected]\noutput=4\n[softmax]\ngroups=1\n[cost]\n",
        b"[net]\nwidth=8\nheight=8\nchannels=6\n[region]\nanchors=1.5,1.5\nclasses=1\nnum=1\n",
    ],
    "labels": [
        b"0 0.5 0.5 0.25 0.25\n2 .1 1.0 1e-2 0\n",
        b"class;x;y;w;h\r\n1.0;0,5;0,5;0,1;0,1 # cat\r\n",
        '\ufeff"0", 0.5, 0.5, 0.25, 0.25\n'.encode("utf-16-le"),
    ],
    "weights": [struct.pack("<3iQ5f", 0, 2, 5, *range(6)), struct.pack("<4i2f", 0, 1, *range(4))],
    "data": [b'classes = 3\nvalid = "my lists\\valid.txt" # new\ntrain=data/caf\xe9\nbackup=~/b\n'],
    "names": [b"cat\n\ndog\n", b"# pets\r\n\xea\xee\xf2\r\ndog\r\nfish\r\nbird"],
    "list": [b'img\\a.jpg\r\n"b c.png"\n# old\nD:\\caf\xe9.jpg\n'],
}

READERS = {
    "cfg": read_as_cfg, "labels": read_as_labels, "weights": read_as_weights, "data": read_as_data,
    "names": read_as_names, "list": read_as_list, "image": read_as_image,
}  # fmt: skip


def try_bytes(kind, path, content):
    path.write_bytes(content)
    with suppress(DarknetError):
        READERS[kind](path)


def main(kind, *options):
    import atheris

    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        corpus, path = Path(name, "corpus"), Path(name, "project/data/set/input")
        corpus.mkdir()
        path.parent.mkdir(parents=True)
        with atheris.instrument_imports(include=["darknetpy"]):
            for number, content in enumerate(seeds(kind)):
                (corpus / str(number)).write_bytes(content)
                try_bytes(kind, path, content)
        atheris.Setup(["fuzz", str(corpus), *options], lambda x: try_bytes(kind, path, x))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

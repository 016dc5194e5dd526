"""`classifier predict`, `classifier valid` and `classify`"""

from __future__ import annotations

import time

from darknetpy.cli.image_inputs import ImageInputs, predicted_line
from darknetpy.cli.networks import guess_names, open_network, read_cfg_argument
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.sets.class_set import load_class_set, read_class_labels
from darknetpy.evaluation.batches import default_batch
from darknetpy.evaluation.classifier import read_leaves, running_accuracy
from darknetpy.formats.datafile import read_data
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.infer.classify import ClassPredictor, best_classes, count_classes
from darknetpy.model.spec import NetworkSpec


def predict(arguments: Arguments) -> int:
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        names_path = data.file("names" if "names" in data else "labels", "data/labels.list")
        names = read_names(names_path, count_classes(spec), extra_ok=True)
        return _predict(arguments, spec, names, arguments.get("t") or data.integer("top", 1, low=1))


def classify(arguments: Arguments) -> int:
    with messages.held_back():
        spec = read_cfg_argument(arguments)
        names = guess_names(spec, count_classes(spec), "cfg/imagenet1k.data")
        return _predict(arguments, spec, names, arguments.get("t") or 5)


def _predict(arguments: Arguments, spec: NetworkSpec, names: list[str], top: int) -> int:
    inputs = ImageInputs(arguments.get("image"))
    predictor = ClassPredictor(open_network(arguments, spec))
    messages.release()
    for _, path, image in inputs.read(predictor.channels):
        print(predictor.width, predictor.height)
        began = time.perf_counter()
        (scores,) = predictor([image])
        print(predicted_line(path, began))
        for class_id in best_classes(scores, top):
            line = f"{names[class_id]}: {scores[class_id]:f}"
            if spec.tree:
                parent = spec.tree.parents[class_id]
                line = f"{class_id}, {line}, parent: {names[parent] if parent >= 0 else 'Root'} "
            print(printable(line))
    return inputs.status


def valid(arguments: Arguments) -> None:
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        labels = read_class_labels(data, count_classes(spec))
        top = min(arguments.get("t") or data.integer("top", 1, low=1), len(labels))
        validation = load_class_set(data.valid_list(), labels, training=False)
        leaves = read_leaves(data, spec)
        network = open_network(arguments, spec)
    print(" TOP calculation...\n")
    images, batch = range(len(validation)), default_batch(network.device)
    for total in running_accuracy(ClassPredictor(network), validation, images, top, batch, leaves):
        print(total.line())

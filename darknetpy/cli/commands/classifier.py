"""`classifier predict`, `classifier valid` and `classify`"""

from __future__ import annotations

from darknetpy.cli.image_inputs import ImageInputs
from darknetpy.cli.networks import read_model, start_model, with_guessed_names
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.sets.class_set import load_class_set
from darknetpy.evaluation.batches import default_batch
from darknetpy.evaluation.class_labels import labels_in_model_order
from darknetpy.evaluation.classifier import read_leaves, running_accuracy
from darknetpy.formats.datafile import read_data
from darknetpy.formats.printable import printable
from darknetpy.infer.classify import ClassPredictor, best_classes, count_classes
from darknetpy.model.model import Model


def predict(arguments: Arguments) -> int:
    with messages.held_back():
        data = read_data(arguments["data"]) if "data" in arguments.values else None
        top = arguments.get("t") or (data.integer("top", 1, low=1) if data else 1)
        return _predict(arguments, read_model(arguments, data), top)


def classify(arguments: Arguments) -> int:
    with messages.held_back():
        model = read_model(arguments)
        count_classes(model.spec)  # an error for a detector, before any word on names
        model = with_guessed_names(model, "cfg/imagenet1k.data")
        return _predict(arguments, model, arguments.get("t") or 5)


def _predict(arguments: Arguments, model: Model, top: int) -> int:
    inputs = ImageInputs(arguments.get("image"), arguments.get("more_images", ()))
    predictor = ClassPredictor(start_model(arguments, model))
    spec, names = model.spec, model.class_names
    messages.release()
    for done in inputs.process(lambda image: predictor([image])[0], predictor.model):
        print(predictor.width, predictor.height)
        print(done.predicted_line())
        scores = done.result
        for class_id in best_classes(scores, top):
            line = f"{names[class_id]}: {scores[class_id]:f}"
            if spec.tree:
                parent = spec.tree.parents[class_id]
                line = f"{class_id}, {line}, parent: {names[parent] if parent >= 0 else 'Root'} "
            print(printable(line))
    return inputs.status


def valid(arguments: Arguments) -> None:
    with messages.held_back():
        data = read_data(arguments["data"])
        model = read_model(arguments, data, named=False)
        classes = count_classes(model.spec)
        labels = labels_in_model_order(data, classes, model.names)
        top = min(arguments.get("t") or data.integer("top", 1, low=1), classes)
        list_path = data.list_for(arguments.get("split", "valid"))
        validation = load_class_set(list_path, labels, training=False)
        leaves = read_leaves(data, model.spec)
        model = start_model(arguments, model)
    print(" TOP calculation...\n")
    images, batch = range(len(validation)), default_batch(model.device)
    for total in running_accuracy(ClassPredictor(model), validation, images, top, batch, leaves):
        print(total.line())

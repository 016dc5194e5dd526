"""Runs exported files as their users do."""

import cv2
import onnx

from darknetpy.exporters import ncnn_export


def in_opencv(path, images):
    net = cv2.dnn.readNet(str(path))
    net.setInput(images.numpy())
    keys = [output.name for output in onnx.load(path).graph.output]
    return dict(zip(keys, net.forward(keys), strict=True))


def in_ncnn(path, keys, images):
    files = path.read_bytes(), path.with_suffix(".bin").read_bytes()
    return ncnn_export.run_files(*files, keys, images)

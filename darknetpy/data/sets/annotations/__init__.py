"""Readers of other tools' annotations: Pascal VOC and CVAT XML, COCO and LabelMe JSON."""

from darknetpy.data.sets.annotations.documents import SUFFIXES, read_annotations
from darknetpy.data.sets.annotations.records import AnnotatedImage, AnnotationFile

__all__ = ["SUFFIXES", "AnnotatedImage", "AnnotationFile", "read_annotations"]

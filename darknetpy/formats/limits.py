"""The most that an input may ask for. Each is far above real use; docs/formats.md lists them."""

MAX_TEXT_BYTES = 16 << 20  # A cfg, .data, names or label file.
MAX_LIST_BYTES = 1 << 30
MAX_LINES = 20_000_000  # Of any text file, and so the images of a list.
MAX_LABEL_BOXES = 100_000  # In one label file.

MAX_ANNOTATION_BYTES = 2 << 30  # COCO's largest file has 470 MB.
MAX_ARCHIVE_BYTES = 64 << 30  # Unpacked.
MAX_ARCHIVE_GROWTH = 100  # Its unpacked size over its own. Images hardly shrink in a zip.
MAX_ARCHIVE_FILES = 2_000_000

MAX_IMAGE_BYTES = 1 << 30
MAX_IMAGE_PIXELS = 1 << 28

MAX_LAYERS = 4096
MAX_SIDE = 16_384  # The network's width or height.
MAX_CHANNELS = 1 << 17
MAX_TENSOR_VALUES = 1 << 30  # One layer's output for one image.
MAX_PARAMETERS = 1 << 30
MAX_BOXES = 100_000  # A head's `max=`.
MAX_BATCH = 65_536

# The share of a training list's images, or of its label rows, that may be skipped as bad.
MAX_BAD_SHARE = 0.05

"""Two objects on a picture of 200 x 100, as each format writes them."""

CAT, DOG = ("cat", 20, 10, 120, 60), ("dog", 150, 50, 190, 90)
CAT_BOX, DOG_BOX = ".35 .35 .5 .5", ".85 .7 .2 .4"
BOTH = {"a": [CAT, DOG], "b": [DOG]}


def voc(*objects, size=(200, 100), inside=""):
    tags = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    body = "".join(
        f"<object><name>{name}</name>{inside}<bndbox>{tags.format(*box)}</bndbox></object>"
        for name, *box in objects
    )
    sides = "<width>{}</width><height>{}</height>".format(*size)
    return f"<annotation><size>{sides}</size>{body}</annotation>"


def coco(images, size=(200, 100), classes=("cat", "dog"), **keys):
    """`images` has the objects by stem; each may end with a dict of further keys."""
    width, height = size
    return {
        "images": [
            {"id": stem, "file_name": f"{stem}.jpg", "width": width, "height": height}
            for stem in images
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes)],
        "annotations": [
            {
                "image_id": stem,
                "category_id": classes.index(name),
                "bbox": [left, top, right - left, bottom - top],
                **dict(*more),
            }
            for stem, objects in images.items()
            for name, left, top, right, bottom, *more in objects
        ],
        **keys,
    }

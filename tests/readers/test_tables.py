"""Tables of boxes, for a set or for each image, and YOLO rows with further columns."""

import pytest
from readers.objects import BOTH, CAT, CAT_BOX, DOG, DOG_BOX

from darknetpy.project.reading.detector_set import gather_detector_set


def cells(name, left, top, right, bottom):
    w, h = right - left, bottom - top
    pixels = {"l": left, "t": top, "r": right, "b": bottom, "w": w, "h": h}
    pixels |= {"cx": left + w / 2, "cy": top + h / 2}
    fractions = {
        f"f{k}": x / (100 if k in ("t", "b", "h", "cy") else 200) for k, x in pixels.items()
    }
    return {"name": name, "id": int(name == "dog"), **pixels, **fractions}


def rows(form, objects, **more):
    return "".join(f"{form.format(**cells(*x), **more)}\n" for x in objects)


def table(header, form):
    return f"{header}\n" + "".join(rows(form, own, stem=stem) for stem, own in BOTH.items())


@pytest.fixture
def each(photos, put):
    """Writes a file of rows for each of the two images."""

    def write(form, folder=".", head=""):
        photos("a", "b")
        for stem, objects in BOTH.items():
            put(f"{folder}/{stem}.txt", head + rows(form, objects))

    return write


@pytest.mark.parametrize(
    ("header", "form"),
    [
        (
            "filename,width,height,class,xmin,ymin,xmax,ymax",
            "{stem}.jpg,200,100,{name},{l},{t},{r},{b}",
        ),
        (
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name",
            "{name},{l},{t},{w},{h},{stem}.jpg",
        ),
        ("Pets, May\n\nFile name;Label;X1;Y1;X2;Y2", '"{stem}.jpg";{name};{l},0;{t};{r};{b}'),
        (
            "image\tclass\tx_center\ty_center\twidth\theight",
            "{stem}\t{name}\t{fcx}\t{fcy}\t{fw}\t{fh}",
        ),
        ("image,label,x,y,width,height", "{stem}.jpg,{name},{l},{t},{w},{h}"),
        ("image,label,x,y,w,h", "{stem}.jpg,{name},{cx},{cy},{w},{h}"),
        ("image_id,width,height,bbox,class_id", '{stem},200,100,"[{l}, {t}, {w}, {h}]",{id}'),
        (",path,xmin,xmax,ymin,ymax,name", "7,C:\\pets\\{stem}.jpg,{l},{r},{t},{b},{name}"),
        ("", "{stem}.jpg,{l},{t},{r},{b},{name}"),
        ("", "{stem}.jpg;{l};{t};{r};{b};{id}"),
        ("", "{name},{l},{t},{w},{h},{stem}.jpg,200,100"),
        ("", "TRAIN,gs://pets/{stem}.jpg,{name},{fl},{ft},,,{fr},{fb},,"),
    ],
)
def test_one_table_for_a_set(read, photos, put, header, form):
    photos("a", "b")
    put("classes.txt", "cat\ndog")
    put("boxes.csv", table(header, form))
    found = read()
    assert found.boxes == BOTH and "WARNING" not in found.said


def test_keras_yolos_list(read, photos, put):
    photos("a", "b", "c")
    put("_classes.txt", "cat\ndog")
    put("_annotations.txt", "a.jpg 20,10,120,60,0 150,50,190,90,1\nb.jpg 150,50,190,90,1\nc.jpg")
    assert read().boxes == BOTH | {"c": []}


def test_open_images(read, photos, put):
    photos("a", "b")
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"
    text = table(header, "{stem},xclick,/m/0{id},1,{fl},{fr},{ft},{fb},0")
    put("boxes.csv", f"{text}b,xclick,/m/00,1,0,1,0,1,1\nelsewhere,xclick,/m/00,1,0,1,0,1,0")
    put("class-descriptions-boxable.csv", "/m/00,cat\n/m/01,dog\n/m/02,ant")
    found = read()
    assert found.boxes == BOTH and found.ignored("b") == [("cat", 0, 0, 200, 100)]
    assert not any(image.guessed for image in found.images.values())


def test_rows_that_stand_for_a_background_or_are_faulty(read, photos, put):
    roboflows = f"e_jpg.rf.{'0a' * 16}"
    photos("a", "b", "c", "d", f"{roboflows}.jpg", "unnamed")
    text = table("filename,class,xmin,ymin,xmax,ymax", "{stem}.jpg,{name},{l},{t},{r},{b}")
    put("_annotations.csv", f"{text}c.jpg,,,,,\nd.jpg,cat,1,2,,4\n")
    found = read()
    assert found.boxes == BOTH | {"c": [], roboflows: []} and "_annotations.csv:6" in found.said


@pytest.mark.parametrize(
    ("header", "form", "cause", "columns"),
    [
        (
            "image,Tier,xmin,ymin,xmax,ymax",
            "{stem},{name},{l},{t},{r},{b}",
            "class=Tier",
            "class=Tier",
        ),
        (
            "image,class,label,xmin,ymin,xmax,ymax",
            "{stem},x,{name},{l},{t},{r},{b}",
            "could each be",
            "class=label",
        ),
        (
            "Bild;Art;a;b;c;d",
            "{stem};{name};{l};{t};{w};{h}",
            "-columns",
            "image,class,left,top,width,height",
        ),
        ("", "{stem}.jpg,{id},{l},{t},{r},{b}", "-columns", "image class x1 y1 x2 y2"),
        (
            "",
            "{r} {b} x {l} {t} {name} {stem}.jpg 1 2",
            "-columns",
            "right,bottom,_,left,top,class,image,...",
        ),
    ],
)
def test_columns_settles_what_a_table_does_not(
    read, refusal, photos, put, header, form, cause, columns
):
    photos("a", "b")
    put("classes.txt", "cat\ndog")
    put(
        "boxes.csv", table(header, form).replace("b.jpg,1,150,50,190,90", "b.jpg,1,150,50,190,90.0")
    )
    assert cause in refusal()
    assert read(columns=columns).boxes == BOTH


def test_numbers_that_fit_two_layouts_are_not_guessed(read, refusal, photos, put):
    photos("a")
    put("boxes.csv", "image,class,x,y,w,h\na.jpg,cat,100,40,20,20")
    assert "could be left,top,width,height or cx,cy,width,height" in refusal()
    assert read(columns="image,class,cx,cy,w,h").boxes == {"a": [("cat", 90, 30, 110, 50)]}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("class,lfet", "has 'lfet'"),
        ("class,left,top", "needs every column"),
        ("class,_,_,cx,cy,w,h", "no table has"),
    ],
)
def test_wrong_columns(refusal, each, columns, cause):
    each("{id} {fcx} {fcy} {fw} {fh}")
    assert cause in refusal(columns=columns)


def test_thousands_are_not_taken_for_decimals(read, refusal, photos, put):
    photos("a", size=(1200, 8))
    put("boxes.csv", 'image,class,xmin,ymin,xmax,ymax\na.jpg,cat,100.5,1,"1,024",7')
    assert "boxes.csv:2: 1,024 could be a decimal or in thousands" in refusal()
    put("boxes.csv", "image;class;xmin;ymin;xmax;ymax\na.jpg;cat;1 000;1;1.024,5;7")
    assert read().boxes == {"a": [("cat", 1000, 1, 1024.5, 7)]}


@pytest.mark.parametrize(
    ("form", "folder", "head"),
    [
        ("{name} 0.00 0 -1.57 {l} {t} {r} {b} 1.5 1.6 3.9 1 1.7 12 -1.5", "label_2", ""),
        ("{l} {t} {r} {t} {r} {b} {l} {b} {name} 0", "labelTxt", "imagesource:Earth\ngsd:0.1\n"),
        ("{name} {l}.0 {t}.0 {r}.0 {b}.0", "Label", ""),
        ("{name} {l} {t} {w} {h}", ".", ""),
        ("{name} {fcx} {fcy} {fw} {fh}", ".", ""),
        ("{l},{t},{r},{b},{name}", "gt", ""),
        ("{name} 0.93 {l} {t} {r} {b}", ".", ""),
        ("{name} {l} {t} {r} {b} 1", ".", ""),
        ("{id} {fcx} {fcy} {fw} {fh} {l}", ".", ""),
        ("{id} {l} {fcx} {fcy} {fw} {fh}", ".", ""),
        ("{id} {fcx} {fcy} {fw} {fh} 0.93", ".", ""),
        ("{id} 0.93 {fcx} {fcy} {fw} {fh}", ".", ""),
        ("{id} {fl} {ft} {fr} {ft} {fr} {fb} {fl} {fb}", ".", ""),
        ("{id} {fcx} {fcy} {fw} {fh} 0.0 0.0 0 0.0 0.0 0", ".", ""),
        ("{id} {fcx} {fcy} {fw} {fh}" + " 0 0 0" * 5, ".", ""),
        ("{id} {fcx} {fcy} {fw} {fh} {fl} {ft} {fcx} {fb}", ".", ""),
    ],
)
def test_a_table_for_each_image(read, each, put, form, folder, head):
    each(form, folder, head)
    put("classes.txt", "cat\ndog")
    found = read()
    assert found.boxes == BOTH and "WARNING" not in found.said
    assert not any(image.label_file or image.guessed for image in found.images.values())


def test_names_with_blanks_and_numbers(read, photos, put):
    objects = [("speed 30", *CAT[1:]), ("speed limit 50", *DOG[1:])]
    photos("a")
    put("a.txt", rows("{name} {l} {t} {r} {b}", objects))
    assert read().boxes == {"a": objects}


def test_a_polygon_on_the_edge_is_read_as_its_exports_others(read, photos, put):
    photos("a", "b")
    put("a.txt", "0 .1 .1 .6 .1 0 .2 .1 .3 .6 1 .2 .6 .1 .4")  # Or three boxes.
    put("b.txt", "0 .1 .1 .6 .3 .2 .6\n0 .75 .5 .95 .5 .8 .9")
    assert read().boxes["a"] == [("class0", 0, 10, 120, 100)]


def test_ignored_regions_of_kitti_visdrone_and_dota(read, photos, put):
    photos("kitti/image_2/a", "kitti/image_2/d", "drone/images/b", "dota/images/c")
    kitti = "{name} 0 0 0 {l} {t} {r} {b} 1 1 1 1 1 1 1"
    put("kitti/label_2/a.txt", rows(kitti, [("tabby cat", *CAT[1:]), ("DontCare", *DOG[1:])]))
    put("kitti/label_2/d.txt", rows(kitti, [("DontCare", *DOG[1:])]))
    put("kitti/calib/a.txt", "P0: " + "7.07e+02 " * 12)
    put("drone/annotations/b.txt", "20,10,100,50,1,4,0,1\n150,50,40,40,0,0,0,0,\n")
    put("dota/labelTxt/c.txt", rows("{l} {t} {r} {t} {r} {b} {l} {b} {name} {id}", [CAT, DOG]))
    found = read()
    assert found.boxes == {
        "a": [("tabby cat", *CAT[1:])],
        "b": [("car", *CAT[1:])],
        "c": [CAT, DOG],
    }
    assert [found.ignored(stem) for stem in "abc"] == [[("any", *DOG[1:])]] * 2 + [[DOG]]


@pytest.mark.parametrize(
    ("form", "cause", "columns"),
    [
        ("{id} {l} {t} {r} {b}", "is no YOLO row", "class,left,top,right,bottom"),
        ("{id} {fl} {ft} {fr} {fb}", "seem to hold corners", "class,left,top,right,bottom"),
        ("{id} {fcx} {fcy} {fw} {fh} 180", "the row has 6", "class,cx,cy,width,height,angle"),
    ],
)
def test_rows_that_only_look_like_yolos(read, refusal, each, put, form, cause, columns):
    each(form)
    put("classes.txt", "cat\ndog")
    assert cause in (message := refusal()) and "-columns" in message
    assert read(columns=columns).boxes == BOTH


def test_columns_leaves_a_yolo_set_beside_the_table_alone(read, each, photos, put):
    each("{id} {l} {t} {r} {b}")
    put("classes.txt", "cat\ndog")
    photos("more/c")
    put("more/c.txt", f"0 {CAT_BOX}\n1 {DOG_BOX}")
    assert read(columns="class,left,top,right,bottom").boxes == BOTH | {"c": [CAT, DOG]}


def test_images_of_one_name_in_two_subsets_keep_their_own_boxes(photos, put, tmp_path):
    photos("train/0", "val/0")
    put("all.csv", "split,image,class,xmin,ymin,xmax,ymax\n" + "".join(
        rows("{side},0.jpg,{name},{l},{t},{r},{b}", [box], side=side)
        for side, box in (("train", CAT), ("val", DOG))
    ))  # fmt: skip
    found = gather_detector_set(tmp_path / "set", None, tmp_path / "scratch")
    classes = {x.path.parent.name: x.boxes[:, 4].tolist() for x in found.images}
    assert (found.names, classes) == (["cat", "dog"], {"train": [0], "val": [1]})


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("cx,cy,w,h,angle", "100,50,60,20,90", None),
        ("cx,cy,w,h,Angle (rad)", "100,50,60,20,1.5708", None),
        ("cx,cy,w,h,theta", "100,50,60,20,1.5708", "radians=theta"),
        ("x1,y1,x2,y2,x3,y3,x4,y4,angle", "90,20,110,20,110,80,90,80,90", None),
    ],
)
def test_a_turned_box_is_turned_once_and_in_its_unit(read, photos, put, header, row, columns):
    photos("a")
    put("all.csv", f"image,class,{header}\na.jpg,cat,{row}\n")
    assert read(columns=columns).boxes["a"] == [("cat", 90, 20, 110, 80)]


def test_a_subset_in_other_letters_or_left_out_is_the_same_image(read, photos, put):
    photos("a")
    sides = (("Train", CAT), ("train", DOG), ("", ("cat", 0, 0, 10, 10)))
    lines = (rows("{side},a.jpg,{name},{l},{t},{r},{b}", [box], side=side) for side, box in sides)
    put("all.csv", "split,image,class,xmin,ymin,xmax,ymax\n" + "".join(lines))
    assert read().boxes["a"] == [box for _, box in sides]


def test_small_angles_need_their_unit(refusal, photos, put):
    photos("a")
    put("all.csv", "image,class,cx,cy,w,h,theta\na.jpg,cat,100,50,60,20,1.5708\n")
    assert "-columns radians=" in refusal()

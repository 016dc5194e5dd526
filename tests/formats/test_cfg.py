import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import read_cfg


@pytest.fixture
def net(put):
    return lambda text, **overrides: read_cfg(put("a.cfg", f"[net]\n{text}\n"), overrides)[0]


def read(net, kind, line):
    key, section = line.partition("=")[0].strip(), net(line)
    return getattr(section, kind)(key, *([] if kind.endswith("s") else [-7]))


@pytest.mark.parametrize(
    ("kind", "line", "value"),
    [
        ("integer", "\twidth\t=\t416\t", 416),
        ("integer", "filters=30 #x", 30),
        ("integer", "filters=30 ; 255", 30),
        ("integer", "filters=30;", 30),
        ("integer", "filters=30 (3*10)", 30),
        ("integer", "filters=30 // was 255", 30),
        ("integer", "filters=30修改", 30),
        ("integer", "filters=30 = (5+5)*3", 30),
        ("integer", "filters=30 % was 255", 30),
        ("integer", "filters=30`", 30),
        ("integer", "size=3x3", 3),
        ("number", "decay=0. 0005", 0.0005),
        ("integer", 'filters="30"', 30),
        ("integer", "max_batches=6000.0", 6000),
        ("integer", "max_batches=500 200", 500200),
        ("integer", "from=\u22123", -3),
        ("number", "decay=5e-4", 0.0005),
        ("number", "momentum=.9f", 0.9),
        ("integers", "steps=4800.0,5400.0", (4800, 5400)),
        ("integers", "steps=400 000, 450 000", (400000, 450000)),
        ("integers", "layers = -1 , 61 ###P4", (-1, 61)),
        ("integers", "mask=0\uff0c1\uff0c2,", (0, 1, 2)),
        ("numbers", "anchors=[1.5,2,  3,4]", (1.5, 2, 3, 4)),
    ],
)
def test_read_silently(net, caplog, kind, line, value):
    assert read(net, kind, line) == value
    assert not caplog.text


@pytest.mark.parametrize(
    ("kind", "line", "value"),
    [
        ("number", "learning_rate = 0,00065", 0.00065),
        ("number", "learning_rate = 0, 00065", 0.00065),
        ("number", "learning_rate=0.0005,0.0001", 0.0005),
        ("number", "saturation=1,5", 1.5),
        ("integer", "max_batches=10,000", 10000),
        ("integer", "max_batches=1e4", 10000),
        ("integer", "width=416,416", 416),
        ("integer", "burn_in=", -7),
        ("integers", "steps=4800.8,5400.9", (4800, 5400)),
        ("integers", "mask=0;1;2", (0, 1, 2)),
        ("numbers", "anchors=61,45  61,45", (61, 45, 61, 45)),
        ("numbers", "scales=0,1,0,01", (0.1, 0.01)),
        ("flag", "flip=true", True),
        ("flag", "pad=1q", True),
    ],
)
def test_read_with_a_warning(net, caplog, kind, line, value):
    assert read(net, kind, line) == value
    assert len(caplog.records) == 1 and caplog.messages[0].startswith("a.cfg:2: ")


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        *(("integer", f"height={x}") for x in ("64O", "64\u041e", "3*85", "3 * 85", "1_0", "1e10")),
        *(("number", f"hue={x}") for x in ("nan", "inf", "1e39", "0,001,0,0001", "1.2.3", "x")),
        ("integer", "max_batches=500,200"),
        ("integer", "stride=2,1"),
        ("numbers", "anchors=1,,2"),
        ("integers", "mask=0,l"),
    ],
)
def test_refused_with_line_and_value(net, kind, line):
    with pytest.raises(DarknetError) as caught:
        read(net, kind, line)
    assert str(caught.value).startswith(f"a.cfg:2: {line} ")


def test_bounds_are_inclusive_and_spare_the_default(net):
    section = net("size=3")
    assert section.integer("size", 1, low=3, high=3) == 3
    assert section.number("absent", 0, low=1) == 0
    with pytest.raises(DarknetError, match="at least 4"):
        section.integer("size", 1, low=4)
    with pytest.raises(DarknetError, match="at most 2"):
        section.number("size", 1, high=2)


def test_of_duplicates_the_one_that_darknet_reads_wins(net, caplog):
    section = net("batch=2\nbatch=4\nWidth=1\nwidth=2")
    assert (section.integer("batch", 0), section.integer("width", 0)) == (2, 2)
    assert "a.cfg:3: duplicate key batch: batch=2 on line 2" in caplog.text


def test_words(net):
    choices = ("leaky", "linear")
    assert net("activation=Leaky # why").word("activation", "linear", choices) == "leaky"
    with pytest.raises(DarknetError, match=r"'leeky'\. Did you mean leaky"):
        net("activation=leeky").word("activation", "linear", choices)


def test_unread_keys_and_stray_lines_are_warned_of(net, caplog):
    section = net("Training part\nmomentun=.8\nseen=0\nB1=.5")
    assert (section.number("momentum", 0.9), section.number("B1", 0)) == (0.9, 0.5)
    section.accept("seen")
    section.warn_unread()
    assert [text.split(":")[1] for text in caplog.messages] == ["2", "3"]
    assert "Did you mean momentum?" in caplog.text


@pytest.mark.parametrize("line", ["width: 416", "width 416"])
def test_a_line_without_equals_is_a_fault_only_if_its_key_is_read(net, caplog, line):
    section = net(f"stage 2\n{line}")
    with pytest.raises(DarknetError, match=r":3: .*Write width=416"):
        section.integer("width", 0)
    section.warn_unread()
    assert "'stage 2' is not key=value" in caplog.text


def test_unsupported_keys_pass_only_when_neutral(net):
    section = net("xnor=0\ncoords=4\nbinary=1")
    section.refuse("xnor", "absent")
    section.refuse("coords", neutral=4)
    with pytest.raises(DarknetError, match=r"a.cfg:4: binary=1"):
        section.refuse("binary")


def test_overrides(net):
    section = net("batch=1", batch="64", width="x")
    assert section.integer("batch", 0) == 64
    with pytest.raises(DarknetError, match="comes from -set"):
        section.integer("width", 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "empty"),
        ("width=1\n[net]\n", r":1: .*\[net\]"),
        ("\n[convolutional]\n", r":2: .*\[net\]"),
        ("[net]\n[maxpool\n", r":2: .*lacks its"),
        ("[net] batch=1\n", ":1: .*line of its own"),
    ],
)
def test_malformed_files(put, text, message):
    with pytest.raises(DarknetError, match=message):
        read_cfg(put("a.cfg", text))

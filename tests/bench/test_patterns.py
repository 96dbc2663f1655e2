from uvmctl.bench import patterns
from uvmctl.workloads import stream_file

MIB = 1 << 20


def test_each_pattern_is_a_stream_of_about_the_size_asked(tmp_path):
    patterns.main(tmp_path, "64M")
    files = list(tmp_path.glob("*/*.parquet"))
    assert len(files) == len(patterns.SEEN) + len(patterns.HELD_OUT)
    for file in files:
        assert 64 * MIB <= stream_file.read(file).footprint <= 68 * MIB, file.name

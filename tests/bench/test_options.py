import pytest

from uvmctl.bench import contenders, report
from uvmctl.errors import UvmctlError
from uvmctl.lab import model

GIB = 1 << 30


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--policy", "fast"], "unpatched-eager"),
        (["--policy", "unpatched:x=1"], "has no settings"),
        (["--policy", "ariadne", "--unpatched"], "Leave out --unpatched"),
        (["--workload", "nothing"], "gesummv"),
        (["--machine", "h100"], "rtx5070ti"),
        (["--cost", "sm_count=2"], "link_gb_s"),
        (["--cost", "link_gb_s=nan"], "from 0.01 to 100"),
        (["--plot", "times.txt"], ".svg"),
        (["--device", "0", "--stream", "small.csv"], "for the lab"),
        (["--stream", "small.csv"], "Use a larger job"),
        (["--stream", "bad.csv"], "stride"),
        (["--stream", "atax.csv", "--workload", "atax"], "Rename"),
    ],
)
def test_bad_input_is_refused_before_anything_boots(uvmctl, tmp_path, arguments, remedy):
    header = "kernel,cta,buffer,offset,bytes,stride,count,op\n"
    (tmp_path / "small.csv").write_text(header + "0,0,x,0,4,0,1,r\n")
    (tmp_path / "bad.csv").write_text(header + "0,0,x,0,4,-1,1,r\n")
    result = uvmctl("bench", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert remedy in result.stderr


def test_ariadne_is_the_faster_of_its_two_settings():
    times = {"ariadne-paper": 3.0, "ariadne-released": 2.0}
    setups = contenders.setups("ariadne")
    best = report.fastest(
        "atax", 175, "ariadne", setups, lambda s: {"time_s": times[s.name], "floor_s": 1.0}
    )
    assert (best["policy"], best["variant"], best["time_s"]) == ("ariadne", "ariadne-released", 2)


def test_a_time_under_the_floor_is_an_error():
    setups = contenders.setups("stock")
    with pytest.raises(UvmctlError, match="beat its floor"):
        report.fastest("atax", 175, "stock", setups, lambda _: {"time_s": 1.0, "floor_s": 1.1})


def test_warps_and_timers_scale_with_memory_and_costs_do_not():
    half, full, double = (
        model.load("rtx5070ti", int(15.92 * GIB * share) + 1).module_parameters()
        for share in (0.5, 1, 2)
    )
    scaled = {"resident_warps", "ps_per_driver_ns", "time_slice_ps", "context_switch_ps"}
    assert {name for name in full if half[name] != full[name]} == scaled | {"memory_mib"}
    assert {name for name in full if double[name] != full[name]} == {"memory_mib"}
    assert [half[name] for name in scaled] == pytest.approx([full[n] / 2 for n in scaled], rel=0.01)

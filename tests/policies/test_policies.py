"""The policies' own C, compiled natively."""

import subprocess
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    pointer,
)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uvmctl.control import abi
from uvmctl.resources import DRIVER_PATCHES

ON_HOST, RESIDENT, EVICTED, REMOTE, RELEASED = range(5)
NEVER = 2**64 - 1
MS = 1_000_000


def structure(**fields):
    return type("Mirror", (Structure,), {"_fields_": list(fields.items())})


Block = structure(
    left_ns=c_uint64, return_ns=c_uint64, place=c_uint8, sharing=c_uint8, remote_terms=c_uint8
)
Gpu = structure(
    now_ns=c_uint64, **dict.fromkeys(("free", "resident", "remote", "expected", "mean"), c_uint32)
)
Decision = structure(remote_ns=c_uint64, whole_block=c_bool)
History = structure(utlbs=c_uint16 * 16, next=c_uint8, filled=c_uint8)
Param = structure(
    name=c_char_p, unit=c_char_p, low=c_uint32, high=c_uint32, initial=c_uint32, help=c_char_p
)
VIEWS = (POINTER(c_uint32), POINTER(Gpu), POINTER(Block))
Policy = structure(
    name=c_char_p,
    help=c_char_p,
    params=POINTER(Param),
    param_count=c_uint32,
    tune=c_void_p,
    decide=CFUNCTYPE(Decision, *VIEWS),
    rank=CFUNCTYPE(c_uint64, *VIEWS),
    expect_ns=CFUNCTYPE(c_uint64, *VIEWS),
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("policies") / "policies.so"
    sources = (DRIVER_PATCHES / "src/policies").glob("*.c")
    # No libc and no floating point: a policy that needs either does not link.
    flags = (
        "-shared -fPIC -O2 -Wall -Werror -ffreestanding -nostdlib -mgeneral-regs-only -Wl,-zdefs"
    )
    subprocess.run(
        ["gcc", *flags.split(), "-fno-stack-protector", "-o", path, *sources], check=True
    )
    return CDLL(str(path))


@pytest.fixture(scope="module")
def ariadne(library):
    policy = Policy.in_dll(library, "uvmctl_policy_ariadne")

    def ask(callback, gpu, block, **given):
        params = policy.params[: policy.param_count]
        values = [given.pop(param.name.decode(), param.initial) for param in params]
        assert not given
        return getattr(policy, callback)((c_uint32 * len(values))(*values), gpu, block)

    return ask


def test_declarations_fit_the_abi(library):
    count = c_uint32.in_dll(library, "uvmctl_policy_count").value
    policies = [p.contents for p in (POINTER(Policy) * count).in_dll(library, "uvmctl_policies")]
    assert policies[0].name == b"stock"
    for policy in policies:
        assert policy.param_count <= abi.MAX_PARAMS
        assert len(policy.help) < abi.PolicyInfo.help.size
        for param in policy.params[: policy.param_count]:
            assert param.low <= param.initial <= param.high
            for field in ("name", "unit", "help"):
                assert 0 < len(getattr(param, field)) < getattr(abi.ParamInfo, field).size


@given(st.lists(st.integers(0, 20) | st.integers(0, 65535), max_size=300))
def test_sharing_degree_counts_distinct_utlbs_among_the_last_sixteen(library, utlbs):
    history = pointer(History())
    for utlb in utlbs:
        library.uvmctl_history_add(history, utlb)
    assert library.uvmctl_sharing_degree(history) & 0xFF == len(set(utlbs[-16:]))


counts = st.integers(0, 1 << 20)


@given(st.builds(Gpu, st.integers(0, NEVER), counts, counts, counts, counts), st.integers(0, 4))
def test_only_an_evicted_block_goes_remote_and_only_when_memory_is_short(ariadne, gpu, place):
    short = gpu.remote + gpu.expected > gpu.free
    decision = ariadne("decide", gpu, Block(place=place))
    assert decision.remote_ns == (100 * MS if place == EVICTED and short else 0)


@pytest.mark.parametrize(
    ("free", "sharing", "whole"), [(10, 1, True), (0, 3, False), (0, 4, True), (5, 1, False)]
)
def test_whole_blocks_when_memory_is_ample_or_sharing_is_high(ariadne, free, sharing, whole):
    gpu = Gpu(free=free, expected=5)
    assert ariadne("decide", gpu, Block(sharing=sharing)).whole_block == whole


def test_the_released_variants_terms(ariadne):
    released = {"remote_us_per_block": 50, "remote_repeat_factor": 5, "remote_only_excess": 1}

    def term(gpu, repeats):
        return ariadne(
            "decide", gpu, Block(place=EVICTED, remote_terms=repeats), **released
        ).remote_ns

    assert term(Gpu(resident=1000, expected=10), 0) == 100 * MS
    assert term(Gpu(resident=3000, expected=1000), 1) == 5 * 200 * MS
    assert term(Gpu(resident=1000, remote=500), 0) == 0


def test_each_degree_of_sharing_is_worth_100_us_at_eviction(ariadne):
    assert ariadne("rank", Gpu(now_ns=7), Block(sharing=16)) == 7 + 1_600_000


@pytest.mark.parametrize(
    ("return_ns", "mean", "away_ms", "expected_ms"),
    [
        (NEVER, 299, 0, 500),
        (NEVER, 300, 0, 0),
        (400 * MS, 1600, 100, 400),
        (600 * MS, 100, 0, 0),
        (400 * MS, 100, 500, 0),
    ],
)
def test_which_blocks_are_expected_back(ariadne, return_ns, mean, away_ms, expected_ms):
    gpu, block = Gpu(now_ns=away_ms * MS, mean=mean), Block(return_ns=return_ns)
    assert ariadne("expect_ns", gpu, block) == expected_ms * MS


@pytest.mark.parametrize(("expected", "kept"), [(10, False), (11, True)])
def test_the_released_variant_keeps_expecting_while_crowded(ariadne, expected, kept):
    gpu = Gpu(now_ns=500 * MS, resident=100, expected=expected)
    assert bool(ariadne("expect_ns", gpu, Block(), expect_while_active=110)) == kept

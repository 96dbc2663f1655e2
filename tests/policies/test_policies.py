"""The policies' own C, compiled natively."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int8,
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

from uvmctl.bench import decisions
from uvmctl.control import abi

ON_HOST, RESIDENT, EVICTED, REMOTE, RELEASED = range(5)
STOCK, FETCH, MAP = range(3)
NEVER, NO_RETURN = 2**64 - 1, 2**32 - 1
MS = 1_000_000


def structure(**fields):
    """A number stands for a bit field of that width."""
    members = [(k, c_uint8, v) if isinstance(v, int) else (k, v) for k, v in fields.items()]
    return type("Mirror", (Structure,), {"_fields_": members})


Block = structure(
    left_ns=c_uint64,
    return_us=c_uint32,
    probe_page=c_uint16,
    sharing=c_uint8,
    place=3,
    step=2,
    was_remote=1,
    coming=1,
)
Gpu = structure(
    now_ns=c_uint64,
    copy_ns=c_uint64,
    idlest_since_ns=c_uint64,
    **dict.fromkeys(("free", "resident", "remote", "expected", "mean"), c_uint32),
)
Decision = structure(remote_ns=c_uint64, whole_block=c_bool)
History = BlockNotes = c_uint64 * 2
Notes = c_uint64 * 16  # room for a GPU's or a region's
FLAGS = dict.fromkeys(("reads", "hit_probe", "on_gpu", "is_new", "may_stay", "ahead"), c_bool)
Sighting = structure(pages=c_uint16, page=c_uint16, crowd=c_uint16, utlb=c_uint8, **FLAGS)
Scene = structure(
    gpu=POINTER(Gpu),
    block=POINTER(Block),
    sighting=Sighting,
    gpu_notes=POINTER(Notes),
    region=POINTER(Notes),
    notes=POINTER(BlockNotes),
    below=BlockNotes,
    above=BlockNotes,
)
Plan = structure(probe_page=c_uint16, step=c_uint8, ahead=c_int8, watch=c_uint8, displace=c_bool)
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
    plan=CFUNCTYPE(Plan, POINTER(c_uint32), POINTER(Scene)),
    decide=CFUNCTYPE(Decision, *VIEWS),
    rank=CFUNCTYPE(c_uint64, *VIEWS),
    expect_ns=CFUNCTYPE(c_uint64, *VIEWS),
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return decisions.compile_policies(tmp_path_factory.mktemp("policies"))


def asker(library, name):
    policy = Policy.in_dll(library, f"uvmctl_policy_{name}")

    def ask(callback, *views, **given):
        params = policy.params[: policy.param_count]
        values = [given.pop(param.name.decode(), param.initial) for param in params]
        assert not given
        return getattr(policy, callback)((c_uint32 * len(values))(*values), *views)

    return ask


@pytest.fixture(scope="module")
def ariadne(library):
    return asker(library, "ariadne")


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


@given(st.lists(st.integers(0, 20) | st.integers(0, 254), max_size=300))
def test_sharing_degree_counts_distinct_utlbs_among_the_last_sixteen(library, utlbs):
    history = pointer(History())
    for utlb in utlbs:
        library.uvmctl_history_add(history, utlb)
    assert library.uvmctl_sharing_degree(history) & 0xFF == len(set(utlbs[-16:]))


counts = st.integers(0, 1 << 20)


times = st.integers(0, 1 << 32) | st.integers(0, NEVER)
gpus = st.builds(
    Gpu, times, st.integers(1, 1 << 22), times, st.just(0) | counts, counts, counts, counts
)


@given(gpus, st.integers(0, 4))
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
            "decide", gpu, Block(place=EVICTED, was_remote=repeats), **released
        ).remote_ns

    assert term(Gpu(resident=1000, expected=10), 0) == 100 * MS
    assert term(Gpu(resident=3000, expected=1000), 1) == 5 * 200 * MS
    assert term(Gpu(resident=1000, remote=500), 0) == 0


def test_each_degree_of_sharing_is_worth_100_us_at_eviction(ariadne):
    assert ariadne("rank", Gpu(now_ns=7), Block(sharing=16)) == 7 + 1_600_000


@pytest.mark.parametrize(
    ("return_us", "mean", "away_ms", "expected_ms"),
    [
        (NO_RETURN, 299, 0, 500),
        (NO_RETURN, 300, 0, 0),
        (400_000, 1600, 100, 400),
        (600_000, 100, 0, 0),
        (400_000, 100, 500, 0),
    ],
)
def test_which_blocks_are_expected_back(ariadne, return_us, mean, away_ms, expected_ms):
    gpu, block = Gpu(now_ns=away_ms * MS, mean=mean), Block(return_us=return_us)
    assert ariadne("expect_ns", gpu, block) == expected_ms * MS


@pytest.mark.parametrize(("expected", "kept"), [(10, False), (11, True)])
def test_the_released_variant_keeps_expecting_while_crowded(ariadne, expected, kept):
    gpu = Gpu(now_ns=500 * MS, resident=100, expected=expected)
    assert bool(ariadne("expect_ns", gpu, Block(), expect_while_active=110)) == kept


class Planned:
    """One block under `adaptive`, and the notes that the policy keeps about it."""

    def __init__(self, library):
        self.ask = asker(library, "adaptive")
        self.notes = pointer(Notes()), pointer(Notes()), pointer(BlockNotes())

    def plan(self, gpu, block, sighting, **given):
        beside = self.notes[-1].contents
        scene = Scene(pointer(gpu), pointer(block), sighting, *self.notes, beside, beside)
        return self.ask("plan", scene, **given)


flags = st.booleans()
blocks = st.builds(
    Block, times, counts, st.integers(0, 511), st.integers(0, 16), st.integers(0, 4), coming=flags
)
sightings = st.builds(
    Sighting, st.just(512) | st.integers(1, 512), st.just(0), st.integers(1, 256), *[flags] * 7
)


@given(st.lists(st.tuples(gpus, blocks, sightings), max_size=40), st.integers(0, 64))
def test_adaptive_plans_within_bounds_whatever_the_clock_does(library, events, ahead_blocks):
    planned = Planned(library)
    for gpu, block, seen in events:
        plan = planned.plan(gpu, block, seen, ahead_blocks=ahead_blocks)
        assert plan.probe_page < seen.pages
        assert abs(plan.ahead) <= ahead_blocks
        assert not (gpu.free and (plan.displace or plan.watch))
        if plan.step == MAP:
            assert seen.may_stay and not seen.on_gpu and not seen.ahead


@pytest.mark.parametrize(
    ("free", "idle_ms", "admitted"),
    [(1, None, True), (0, None, False), (0, 0, False), (0, 1000, True)],
)
def test_a_busy_block_gets_free_memory_or_an_idle_blocks_place(library, free, idle_ms, admitted):
    planned, block, steps = Planned(library), Block(), []
    for hit in range(50):
        now_ns = (2000 + hit) * MS
        idlest = NEVER if idle_ms is None else now_ns - idle_ms * MS
        seen = Sighting(512, block.probe_page, 1, hit, hit_probe=hit > 0, may_stay=True)
        plan = planned.plan(Gpu(now_ns, MS, idlest, free), block, seen)
        block = Block(probe_page=plan.probe_page, place=REMOTE)
        steps.append(plan.step)
    assert (steps[:2], FETCH in steps) == ([MAP, MAP], admitted)

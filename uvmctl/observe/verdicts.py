"""Says in a word what a process's memory is doing, and what to do about it."""

from collections.abc import Mapping

from uvmctl.observe.figures import Verdict

# Of the data brought to the GPU, the share that it had evicted before.
THRASHING_SHARE = 0.2
# Of the link's capacity. Sparse accesses fill little of it, though the GPU waits for each.
REMOTE_SHARE = 0.02

_NEXT_STEP = {
    None: "Install uvmctl's module, and set the adaptive policy.",
    "adaptive": "Use a smaller batch, fewer jobs on this GPU, or a larger GPU.",
}


def by_movement(moved: Mapping[str, int]) -> Verdict:
    if not moved["evicted_bytes"]:
        return Verdict.FITS
    again = moved["refetched_bytes"] > THRASHING_SHARE * moved["h2d_bytes"]
    return Verdict.THRASHING if again else Verdict.STREAMING


def refetched_share(moved: Mapping[str, int]) -> float | None:
    evicted = moved.get("evicted_bytes")
    return min(moved["refetched_bytes"] / evicted, 1) if evicted else None


def is_remote(moved: Mapping[str, int], remote_bytes: float, link_bytes: float) -> bool:
    """`remote_bytes` crossed the link in no migration, while it could have carried `link_bytes`."""
    return remote_bytes > max(moved["h2d_bytes"] + moved["d2h_bytes"], REMOTE_SHARE * link_bytes)


def advice(verdict: Verdict | None, policy: str | None, moved: Mapping[str, int]) -> str:
    """`policy` is None on NVIDIA's own module."""
    step = _NEXT_STEP.get(policy, "Try: sudo uvmctl policy set adaptive")
    match verdict:
        case None:
            return "Its faults are not known yet."
        case Verdict.NO_MANAGED_MEMORY:
            return "It allocates no managed memory, so it cannot outgrow the GPU this way."
        case Verdict.THRASHING:
            return f"What is evicted is soon fetched again. {step}"
        case Verdict.STREAMING:
            return "Data passes through the GPU once, which is progress. Let it run."
        case Verdict.REMOTE if policy is None:
            return "The link is busy, but not with migrations: zero-copy, or else explicit copies."
        case Verdict.REMOTE:
            return (
                "It reads host memory over the link. More GPU memory helps if it reuses that data."
            )
    if moved.get("cpu_faults") and 2 * moved["d2h_bytes"] > moved["h2d_bytes"] > 0:
        return "Nothing is evicted, but the CPU takes data back. Touch it from the host less often."
    return "Nothing of it has been evicted lately. There is nothing to do."

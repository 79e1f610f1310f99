"""Time `trainability audit`, start-up included, on a metric that falls at once, one that falls late, and the gain."""

from timing import TRAINABILITY, run_python

TARGET_SECONDS = 30


def time_audit(metric: str, *options: str) -> None:
    seconds = run_python(*TRAINABILITY, "audit", metric, *options, may_fall=True).seconds
    print(f"{' '.join([metric, *options]):<28} {seconds:5.1f} s, {seconds / TARGET_SECONDS:.2f} of {TARGET_SECONDS} s")


if __name__ == "__main__":
    for name in ("effective_rank", "readiness", "gain"):
        time_audit(name)
    time_audit("readiness", "--examples", "300")
    for name in ("readiness", "outcome"):
        time_audit(name, "--target", "outcome")

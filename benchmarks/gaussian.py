"""The Gaussian engine as records grow, beside dense conditioning with the full covariance in NumPy."""

import numpy as np

from benchmarks.timing import best_seconds, print_table
from privana.engines.gaussian import posterior as gaussian
from privana.engines.request import Request
from privana.graph import build
from privana.graph.families import NORMAL

DENSE_RECORDS = 2000


def normal(mu, std, *shape):
    return build.random(NORMAL, "x", [mu, std], shape)


def total(x):
    return build.reduce("sum", x)


def looped(x):
    running = build.const(0.0)
    for i in range(x.size):
        running = build.apply("add", running, build.gather(x, i))
    return [running]


def margins(x):
    table = build.reshape(x, (100, x.size // 100))
    return [total(table), total(build.rearrange(table, np.transpose)), total(x)]


def noisy(x):
    return build.apply("add", x, normal(0.0, 1.0, x.size))


def centred(x):
    return build.apply("subtract", x, build.apply("divide", total(x), x.size))


RELEASES = {
    "sum": (lambda x: [total(x)], 200_000),
    "sum in a loop": (looped, 20_000),
    "every record with noise, and the sum": (lambda x: [noisy(x), total(x)], 200_000),
    "centred records with noise": (lambda x: [noisy(centred(x))], 200_000),
    "running sums with noise": (lambda x: [noisy(build.cumsum(x))], 200_000),
    "redundant margins of a table": (margins, 200_000),
}


def seconds(release, records):
    x = normal(normal(0.0, 3.0), 2.0, records)
    request = Request((build.gather(x, 0),), tuple(build.same(node, 0.0) for node in release(x)))
    return best_seconds(lambda: gaussian.joint(request), 1)


def dense(records):
    covariance = 9 + 4 * np.eye(records)
    return covariance[0] @ np.linalg.solve(covariance + np.eye(records), covariance[0])


def main() -> None:
    rows = [
        (name, f"{most:,}", *(seconds(release, most // share) for share in (100, 10, 1)))
        for name, (release, most) in RELEASES.items()
    ]
    peer = [best_seconds(lambda share=share: dense(DENSE_RECORDS // share), 1) for share in (100, 10, 1)]
    rows.append(("NumPy, dense: every record with noise", f"{DENSE_RECORDS:,}", *peer))
    print_table(["Release", "Records", "A hundredth of them (s)", "A tenth (s)", "All (s)"], rows)


if __name__ == "__main__":
    main()

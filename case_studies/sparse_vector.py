"""Six published variants of the sparse vector technique, each of which claimed an epsilon of 1.

They are numbered as in Lyu, Su and Li, "Understanding the sparse vector technique for differential privacy"
(VLDB 2017), who showed by hand that only the first two keep the claim.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import privana as pv

CLAIM, QUERIES, THRESHOLD = 1.0, 8, 2.0
rng = np.random.default_rng()


@dataclass(frozen=True)
class SparseVector:
    """Says which counts pass a threshold. The two noises are scales, in units of one over epsilon."""

    threshold_noise: float
    count_noise: float
    most_hits: float = 2
    renews_threshold: bool = False
    shows_count: bool = False

    def __call__(self, counts):
        level = rng.laplace(THRESHOLD, self.threshold_noise / CLAIM)
        said, hits = [], 0
        for count in counts:
            noisy = rng.laplace(count, self.count_noise / CLAIM)
            if noisy < level:
                said.append(None)
                continue
            said.append(noisy if self.shows_count else "above")
            hits += 1
            if hits >= self.most_hits:
                break
            if self.renews_threshold:
                level = rng.laplace(THRESHOLD, self.threshold_noise / CLAIM)
        return said


VARIANTS = {  # each with the epsilon that the paper's arguments give it for these queries
    "1, as it should be": (SparseVector(2, 8), 1.0),
    "2, with a new threshold after each hit": (SparseVector(4, 8, renews_threshold=True), 1.0),
    "3, which shows the noisy count": (SparseVector(2, 4, shows_count=True), QUERIES / 4),
    "4, whose noise ignores the number of hits": (SparseVector(4, 4 / 3), 3.25),
    "5, with no noise on the counts": (SparseVector(2, 0, math.inf), math.inf),
    "6, which never stops": (SparseVector(2, 2, math.inf), QUERIES / 2),
}


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    counts = pv.Uniform("counts", 0, 4, num_elements=QUERIES)
    for number, (name, (mechanism, known)) in enumerate(VARIANTS.items(), 1):
        audit = pv.audit_dp(pv.Program(dataset=[counts], function=mechanism), "all_by_1", random_seed=0)
        keeps = audit.epsilon <= CLAIM  # this raises unless one of the two ends settles it
        print(f"Variant {name}: {'proven' if keeps else 'refuted'}, with epsilon {audit.epsilon}")
        assert keeps == (number <= 2)
        assert math.isclose(audit.epsilon.interval[1], known, rel_tol=1e-6)
        if not keeps:
            first, second = (inputs["counts"] for inputs in audit.pair)
            print(f"  between {first} and {second},\n  {audit.event}")
            print(f"  has the chances {audit.chances[0]} and {audit.chances[1]}")
        if number == 4:
            figure = audit.plot(CLAIM)[0].figure
            figure.savefig(figures / "sparse_vector.png", dpi=120)
            plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))

"""Each expression is traced, and means what NumPy means."""

import pytest

from tests.lifting.agreement import PRIORS, assert_agrees, function_of

EXPRESSIONS = """
ints // 3, ints % -3, -ints % 4, ints / 4, ints ** 2, abs(ints), divmod(ints, 4)
ints // k, ints % k, reals // 0.5, reals % -1.5, 2 ** counts, 2.0 ** ints
many.sum(), (many == 1).sum(), sum(many), np.count_nonzero(many), many.astype(np.int8).sum()
(bits == 1) + (ints > 0), (bits == 1) * 1 + (ints > 0), ~(bits == 1), ~bits, (ints > 0) ^ (reals > 0)
ints.astype(np.int8) * 100, (reals * 3).astype(int), reals.astype(np.float32) * 0.1, np.float64(n)
np.where(bits == 1, ints, 0.5), np.where(bits, "yes", "no"), np.where(towns == "ely", "other", towns)
np.clip(ints, -1, 2), reals.clip(0), np.clip(reals, None, x), np.maximum(ints, reals), np.sign(ints)
np.round(reals, 1), np.round(ints * 15, -1), np.round(ints / 2), round(reals[0]), round(x, 2), round(n * 5, -1)
reals.mean(), reals.var(ddof=1), np.std(ints), np.ptp(reals), ints.prod(), np.average(reals, weights=counts + 1)
np.median(ints), np.median(reals[:5]), np.percentile(reals, [10, 50, 95]), np.quantile(ints, 0.3)
np.sort(ints), np.sort(reals)[::-1][:2], np.argsort(reals), np.argsort(ints, kind="stable"), np.sort(towns)
ints.argmax(), np.argmin(ints), np.cumsum(ints), np.diff(reals), np.diff(bits == 1), np.cumsum(bits == 1)
np.histogram(reals, [-2, 0, 1, 5]), np.histogram(ints, 5, (-4, 6))[0], np.histogram(counts, [0, 2, 4], weights=reals)[0]
np.bincount(counts), np.bincount(counts, minlength=7), np.bincount(bits, weights=reals, minlength=2)
np.digitize(ints, [-1, 0, 3]), np.digitize(ints, [-1, 0, 3], right=True), np.searchsorted(np.sort(ints), k)
np.dot(ints, ints), ints @ reals, np.eye(6)[:2] @ reals, reals @ np.ones((6, 2)), np.outer(bits, ints), np.linalg.norm(reals)
ints.reshape(2, 3) @ reals.reshape(3, 2), np.dot(bits == 1, ints > 0), np.inner(ints, bits)
ints.reshape(2, 3).sum(0), ints.reshape(2, 3).max(axis=1, keepdims=True), np.median(reals.reshape(3, 2), axis=0)
np.sort(ints.reshape(3, 2), axis=0), ints.reshape(2, 3).T.ravel(), np.cumsum(ints.reshape(2, 3), axis=0)
np.stack([ints, reals]), np.concatenate([ints, [x]]), np.column_stack([bits, ints]), np.append(ints, n), np.insert(ints, 2, n)
np.roll(ints, 2), np.tile(bits, 2), np.repeat(towns, 2), np.delete(ints, 1), np.split(ints, 2), np.array([[n, k], [1, x]])
ints[n], ints[k], towns[n], ints[counts], np.arange(10, 20)[counts], ints.reshape(2, 3)[bits[0], k % 3], np.take(ints, counts)
ints.reshape(2, 3)[:, n % 3], ints.reshape(3, 2)[ints[:3] > 0], ints[:n], ints[k:], ints[:n].sum(), ints[[0, 2]]
ints[ints > 3], towns[bits == 1], len(ints[ints > 3]), ints[ints > 3].sum(), ints[ints > 3].mean(), reals[ints > 3].std()
np.median(reals[ints > 2]), np.sort(ints[bits == 1]), ints[bits == 1][:2], np.cumsum(ints[bits == 1]), ints[ints > 0] * 2
ints[ints > 0].max() if (ints > 0).any() else None, ints[ints > 0][-1] if (ints > 0).any() else 0
reals[bits == 1] - ints[bits == 1], np.concatenate([ints[ints > 2], ints[ints < 0]]), np.all(ints[bits == 1] > 0)
np.unique(ints), np.unique(towns, return_counts=True), len(np.unique(counts[bits == 1])), np.flatnonzero(bits), np.where(bits)[0]
np.nanmean(np.where(bits, np.nan, reals)), np.nansum(np.where(bits, np.nan, reals)), np.nanmax(np.where(bits, np.nan, reals))
np.median(np.where(ints > 5, np.nan, reals)), np.nanmedian(np.where(bits, np.nan, reals)), np.nan_to_num(ints / k)
np.isin(towns, ["ely", "hull"]), np.isin(ints, [1, 2]), np.isin(ints, counts), towns == towns[::-1], towns != town, "ely" in towns
np.select([ints < 0, ints < 3], [0, 1], 2), np.isclose(reals, 1, atol=1), np.array_equal(bits[:2], bits[2:4]), np.zeros_like(ints)
np.log1p(np.exp(reals)), special.expit(reals), np.sqrt(reals), np.hypot(ints, reals), np.logical_or(ints, bits)
math.floor(x / 3), math.ceil(reals[0]), math.sqrt(x), math.log(x + 1, 2), int(reals[0]), float(n), math.comb(n + 2, 2)
int(n > 2) + bool(k), bool(n) + bool(k), ~bool(n), int(n) // 2, int(k) % -2, -bool(n), int(n) ** 2, (int(n) << 2) ^ 5
sorted(ints), sorted(reals, reverse=True)[:2], sorted(towns), sorted(zip(towns, ints)), sorted(ints, key=abs, reverse=True)
min(ints), max(n, k, 1), max(ints, key=abs), min(towns), max(range(6), key=lambda i: ints[i]), min(zip(counts, towns))
all(bits), any(v > 5 for v in ints), sum(v for v in ints if v > 0), max((v for v in ints if v < 0), default=None)
town.upper(), len(town), town[0], town + "!", town.startswith("y"), "e" in town, town < "f", f"{town}:{n:02d}", str(k), "%d" % n
{"york": 1.5, "bath": 2, "ely": 3}[town], {"york": "n"}.get(town), ["a", "b", "c"][n % 3], {0: "zero"}.get(n, n), (n, k) in {(1, 1), (2, 0)}
len(set(towns)), len({v % 3 for v in ints}), sorted(set(counts)), n in ints, n in [1, 2], x in (1, 2), k in range(2), town in ("ely", "hull")
ints.tolist(), list(towns).count("ely"), [*ints, 0].index(0), list(reversed(ints)), list(map(abs, ints)), list(filter(None, ints))
np.polyfit(range(6), reals, 1), np.linalg.lstsq(np.eye(6)[:, :2] + 1, reals)[:2], np.linalg.solve(np.eye(6) + 1, ints), np.convolve(reals, [0.5, 0.5], "same")
np.cov(reals, ints), np.cov(reals), np.corrcoef(reals, reals**2), np.gradient(reals), np.pad(ints, 1), np.r_[ints, n], np.c_[ints, bits]
np.where(counts < 2, None, counts), np.where(counts < 2, "<2", counts), counts.astype(str), np.argsort(np.argsort(reals))
np.unique(np.column_stack([counts, bits]), axis=0, return_counts=True)
"".join(str(b) for b in bits), "/".join(towns[:2]), bisect.bisect([0, 2], x), heapq.nlargest(2, ints), list(itertools.accumulate(ints, max))
hashlib.sha256(str(n).encode()).hexdigest()[:2], hashlib.sha256(town.encode()).digest()[0] % 4
statistics.mean(reals), statistics.median(ints), statistics.stdev(reals.tolist()), math.fsum(reals), math.prod(ints)
list(ints[:2]) == [1, 2], (n, town) == (1, "york"), [v for v in ints if v > 4] == [5], {"a": n} != {"a": 1}
"""  # noqa: E501


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_expression_is_traced_with_its_real_meaning(expression):
    assert_agrees(function_of(f"def f({', '.join(PRIORS)}):\n    return {expression}\n"), count=80)

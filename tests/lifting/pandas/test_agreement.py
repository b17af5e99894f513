"""Each line is a script. The tables are tiny, so that ties, empty groups and missing values are common."""

# ruff: noqa: E501

import pytest

from tests.lifting.pandas.same_as_pandas import assert_agrees, on_priors, on_records

ANY_COLUMNS = """
df
df[["town", "age"]].rename(columns={"age": "years"}).rename(columns=str.upper)
df.drop(columns=["pay"]).assign(old=lambda d: d.age > 60, one=1, name="x")
df[(df.age >= 30) & ~df["ill"]].reset_index(drop=True)
df.loc[df.town != "ely", ["age", "pay"]].reset_index()
len(df[df.age.between(20, 50)]), df[df.ill].shape[0], df[df.age > 60].empty, "age" in df, list(df.columns)
df.iloc[2:5, :2], df.age.iloc[-1], df["town"][0], df.at[1, "age"], df.iloc[0]["town"], df.loc[3, "ill"]
df[df.ill].head(2), df[df.age > 30].tail(1), df[["age", "pay"]].iloc[1]
df.pay.sum(), df.pay.mean(), df.pay.count(), df.pay.std(), df.pay.var(ddof=0), df.ill.any(), df.ill.all()
old = df[df.age > 55]; old.age.min(), old.pay.max(), old.pay.median(), old.age.quantile(0.3), old.ill.mean()
df[["age", "pay"]].mean(), df[["age", "pay"]].sum(axis=1), df[["age", "pay"]].max(axis=1), df.count()
df.age.agg(["min", "mean"]), df.agg({"age": "max", "pay": "sum"}), df.age.quantile([0.25, 0.5])
np.mean(df.pay), np.std(df.age), np.round(df.pay, -1), np.log1p(df.age), sum(df.age), max(df["age"])
df.age // 10 * 10, df.age % 7, -df.pay, 100 - df.age, df.pay / df.age, df.age.clip(20, 60), df.pay.round(1)
df.pay.where(df.age > 30), df.age.mask(df.ill, 0), df.town.where(df.ill, "other"), df.pay.clip(upper=20.5)
df.town.isin(["york", "hull"]), df.town.map({"york": 1, "ely": 2}), df.town.replace("ely", "bath")
df.town.str.upper().str[:2], df.town.str.len(), df.age.astype(str) + df.town, df.ill.astype(int)
df["band"] = np.where(df.age > 40, "old", "young"); df.band.value_counts()
sub = df[df.age > 30]; sub["x"] = np.where(sub.ill, sub.pay, 0.0); df["x"] = sub["x"]; df[["age", "x"]]
df.loc[df.age > 60, "age"] = 60; df.loc[df.ill, "note"] = "ill"; df.loc[0, "pay"] = 1.5; df
df.drop(columns="pay", inplace=True); del df["ill"]; df.insert(0, "n", df.age + 1); df.age += 1; df
pd.cut(df.age, [18, 40, 65]), pd.cut(df.pay, [0, 20, 40, np.inf], right=False, labels=["l", "m", "h"])
pd.cut(df.pay, [9, 21.5, 40], include_lowest=True).value_counts(), pd.cut(df.age, [0, 40, 99], labels=False)
df.town.value_counts(), df.age.value_counts(sort=False), df.town.value_counts(normalize=True).sort_index()
df[df.ill].town.value_counts(ascending=True).to_dict(), df.town.value_counts().get("ely", 0)
df.town.value_counts().head(1), df.town.value_counts().idxmax(), df.town.value_counts().index[0]
df[["town", "ill"]].value_counts(), df.value_counts("town").reset_index(), df[["town"]].value_counts()
df.town.nunique(), df.pay.nunique(), list(df.town.unique()), df.age.is_unique
df.duplicated(["town", "ill"]), df.town.duplicated(keep=False), df.drop_duplicates("town", keep="last")
df.duplicated().sum(), df.drop_duplicates(subset=["pay", "ill"])
df.groupby("town").size(), df.groupby(["town", "ill"]).size(), df.groupby("town", sort=False).size()
g = df.groupby("town").pay; g.sum(), g.mean(), g.count(), g.std(), g.min(), g.max(), g.median()
df.groupby("ill")[["age", "pay"]].mean(), df.groupby("town", as_index=False).size()
df.groupby("town").agg(n=("age", "size"), top=("age", "max"), kinds=("ill", "nunique")).reset_index()
df.groupby("town").agg({"age": ["min", "median"], "ill": "sum"}), df.groupby("ill").age.agg(["sum", "var"])
df.groupby(df.age // 20).ill.mean(), df.groupby(pd.cut(df.age, [0, 30, 60, 99]), observed=False).age.max()
df.groupby(["town", "ill"]).age.transform("size"), df.age - df.groupby("town").age.transform("mean")
df[df.groupby(["town", "ill"])["age"].transform("count") >= 2], df.groupby(["pay", "town"]).size().max()
df.groupby("town").filter(lambda g: len(g) > 2), df.groupby("ill").filter(lambda g: g.age.mean() > 40)
{town: g.age.max() for town, g in df.groupby("town")}, df.groupby("town").age.agg(lambda x: x.max() - 1)
df.groupby("town").age.transform(lambda x: x - x.min()), df.groupby("ill").apply(lambda g: g.age.sum())
n = df.groupby("town").size(); n[n >= 3], n.where(n >= 3), n.mask(n < 3, "<3"), (n / n.sum()).round(2)
n = df.town.value_counts(); df[df.town.isin(n[n > 2].index)], df.town.map(n), "ely" in n
df[df.ill].groupby("town").size() / df.groupby("town").size()
df[df.ill].groupby("town").size().add(df[df.age > 50].groupby("town").size(), fill_value=0)
df.groupby("town").size().reindex(["york", "hull", "ely"], fill_value=0), df.groupby("town").ngroups
df.groupby(["town", "ill"]).size().unstack(fill_value=0), df.groupby(["town", "ill"]).age.mean().unstack(0)
df.groupby(["town", "ill"]).size().groupby(level="town").max(), df.groupby("town").age.sum().cumsum()
pd.crosstab(df.town, df.ill), pd.crosstab(df.town, df.ill, margins=True), pd.crosstab([df.town, df.ill], df.age > 40)
t = pd.crosstab(df.town, df.ill); t.where(t > 1), t.sum(), t.sum(axis=1), t.T, t.stack(), t.to_dict(), t[t > 1]
pd.crosstab(df.town, df.ill, normalize="index"), pd.crosstab(df.ill, df.town, normalize=True)
df.pivot_table(values="pay", index="town", columns="ill"), pd.crosstab(df.town, df.ill, df.age, aggfunc="max")
pd.concat([df[df.ill], df.head(2)], ignore_index=True), pd.concat([df[["age"]].head(1), df[["pay"]].tail(2)])
g = df.groupby("town"); pd.concat([g.size(), g.age.sum()], axis=1), pd.DataFrame({"n": g.size(), "p": g.pay.max()})
df.merge(FEES, on="town", how="left"), pd.merge(df[df.ill], FEES)
df.merge(df.groupby("town").size().reset_index(name="n"), on="town")
df.sort_values(["town", "age"], ascending=[True, False]), df.sort_values("pay", kind="stable").head(3)
df.sort_values("age"), df[df.ill].sort_values("town", ascending=False), df.town.value_counts().sort_values().head(2)
df.groupby("ill").town.value_counts(), df.groupby("town").ill.value_counts(normalize=True).unstack(fill_value=0).to_dict()
df[["age", "town", "pay"]].describe(), df.groupby("ill").age.describe(), df.town.mode(), df.age.mode()[0], pd.get_dummies(df.town).sum()
out = []; for town, n in df.town.value_counts().items(): out.append((town, n)); out, {t: n for t, n in df.town.value_counts().items() if n > 1}
n = df.groupby("town").size().reset_index(name="n"); n[n.n > 1].sort_values("n"), n.head(1), df[df.ill].reset_index(drop=True).query("age > 40")
band = pd.cut(df.age.values, [0, 40, 99], labels=["y", "o"]); band.value_counts(), band.codes, pd.crosstab(band, df.town.values), df.groupby(band).size()
df["t"] = pd.Categorical(df.town, ["york", "hull", "ely", "bath"]); df.t.value_counts(), df.groupby("t", observed=False).ill.sum()
out = pd.DataFrame({"id": range(8)}); out["age"] = df.age; out[out.age > 30]
n = df.groupby(["town", "ill"]).size(); n / df[df.age > 30].groupby(["town", "ill"]).size(), n[n > 1].unstack(fill_value=0).sort_index().sort_index(axis=1).to_dict()
n = df.groupby(["town", "ill"]).size(); n.index.get_level_values("town").tolist(), n[n.index.get_level_values(1) == True]
t = pd.crosstab(df.town, df.ill); t.loc[df.town[0], df.ill[0]], t.values.sum(), t.map(lambda n: 0 if n < 2 else n), dict(t.sum())
t = pd.crosstab(df.town, df.ill); t[t < 2] = 0; t["all"] = t.sum(axis=1); t.mask(t < 2, "*"), t.reindex(index=["york", "x"], fill_value=0)
keys = df[["town", "age"]]; (keys == keys.iloc[0]).all(axis=1).sum(), keys[df.ill].values.tolist(), df.iloc[1][["town", "ill"]].tolist()
df.groupby("town").head(1), df.groupby(pd.cut(df.age, [20, 40, 60])).cumcount(), df.sort_values("age").groupby("ill").age.head(2)
df.groupby("town").size().to_frame("n").join(df[df.ill].groupby("town").age.max()), df.iloc[np.argsort(df.age.values, kind="stable")]
df.nlargest(2, "age"), df.age.nsmallest(3), df.age.sort_values().tolist(), df.age.idxmin()
sorted(zip(df.town, df.age)), [(r.town, r.age) for r in df[df.ill].itertuples()], df[["town", "age"]].to_dict("records")
df.age.apply(lambda a: "old" if a > 50 else "young"), df.apply(lambda r: r["age"] * 2 if r.ill else 0, axis=1)
df.query("age > 30 and town != 'ely'"), df.drop(df[df.ill].index), df[["age", "pay"]].to_numpy()
out = pd.DataFrame(); out["a"] = df.age; out["t"] = df.town[df.ill]; out.columns = ["x", "y"]; out
pd.Series({"n": len(df[df.ill]), "mean": df.age.mean()}), pd.DataFrame([{"t": t, "n": (df.town == t).sum()} for t in ["ely", "york"]])
df.age.mean() if df.ill.sum() > 2 else None, df[df.ill] if df.age[0] > 40 else df[~df.ill]
"""
RICH_COLUMNS = """
df.dropna(), df.dropna(subset=["job"]).job, df.isna().sum(), df.fillna({"pay": 0, "job": "none", "kids": 9})
df.pay.dropna().astype(int), df.pay.fillna(df.pay.mean()), df.job == "cook", df.job != df.town, pd.notna(df.seen)
df.grade > "b", df.grade.cat.codes, df.grade.astype(str), df.seen.dt.year, df.seen > "2021-01-01"
df.kids.sum(), df[df.kids > 0].age, df.kids + 1, df.kids.count(), df.groupby("town").kids.sum()
df.job.value_counts(), df.job.value_counts(dropna=False), df.grade.value_counts(), df.pay.value_counts()
df.kids.value_counts(), df.seen.value_counts(), df[["job", "town"]].value_counts(dropna=False)
df.groupby("job").size(), df.groupby("job", dropna=False).age.sum(), df.groupby(["kids", "seen"]).size()
df.groupby("grade").size(), df.groupby(["grade", "job"], observed=False).age.min()
df.groupby(["job", "grade"], observed=False, dropna=False).size(), df.groupby("job").age.transform("max")
df.groupby(["town", "grade"]).size().unstack(fill_value=0), pd.crosstab(df.job, df.grade)
df.groupby("town").job.nunique(), df.job.nunique(dropna=False), df.duplicated(["job", "pay"])
df.sort_values("job"), df.sort_values("grade"), df.sort_values("kids"), df.groupby("town").job.value_counts()
df.sort_values(["job", "grade"], ascending=False), df.sort_values("seen", kind="stable").reset_index(drop=True)
df.replace({"job": {"cook": "chef"}, "age": {17: 18}}), df.job.str.contains("o"), df.astype({"age": float})
"""
IDIOMS = """
n = df.groupby("town").size(); n.apply(lambda n: n if n >= 3 else "<3"), pd.crosstab(df.town, df.ill).map(lambda n: "*" if n < 2 else n)
[n if n >= 2 else None for n in df.groupby("town").size()], [None if n < 2 else n / 8 for n in df.town.value_counts()]
t = pd.crosstab(df.town, df.ill); t.loc["Total"] = t.sum(); n = df.town.value_counts(); n.loc["Total"] = n.sum(); t, n
t = df.groupby("town").agg(n=("age", "size"), mean=("age", "mean")); t.loc["Total"] = t.sum(); t
df.pivot_table("age", "town", "ill", margins=True), df.pivot_table("age", "town", "ill", "sum", 0, True), df.pivot_table("age", "town", "ill", "max", margins=True, margins_name="Any")
df[["town", "ill"]].value_counts().unstack(), df.value_counts(["ill", "town"]).unstack(fill_value=0), df.groupby("town").ill.value_counts().unstack(fill_value=0)
cells = pd.MultiIndex.from_product([["york", "hull", "ely"], [False, True]], names=["town", "ill"]); df.groupby(["town", "ill"]).size().reindex(cells, fill_value=0), df.value_counts(["town", "ill"]).reindex(cells)
pd.DataFrame({"town": ["ely", "york"]}).assign(n=[(df.town == t).sum() for t in ("ely", "york")]), FEES.assign(n=lambda d: d.town.map(df.town.value_counts()).fillna(0))
t = pd.crosstab(df.town, df.ill); t.to_csv(), t.to_json(), t.mask(t < 2, "*").to_csv(sep=";"), df[df.ill][["town", "age"]].to_csv(index=False), df.groupby("town").pay.mean().to_json(), df[["age", "pay"]].to_json(orient="records")
import json; json.dumps(df.town.value_counts().to_dict()), json.dumps({"n": len(df[df.ill]), "top": df.town[0]}, indent=1), json.dumps(df.town.value_counts().to_dict(), sort_keys=True)
"""
LEFT_TO_PANDAS = """
df.town.astype("category").value_counts()
pd.qcut(df.age + np.arange(len(df)) / 100, 2)
df.groupby(["job", "town"]).size().unstack()
df.town.map({"york": 1}).astype(str)
df.merge(df, on="town")
ids = {}; df.town.apply(lambda town: ids.setdefault(town, len(ids)))
seen = []; df.age.apply(lambda age: seen.append(age) or 0); seen
df[df.ill].assign(x=df.age)
"""


def scripts(text):
    return [line.replace("; ", "\n") for line in text.strip().splitlines()]


@pytest.mark.parametrize("body", scripts(ANY_COLUMNS) + scripts(RICH_COLUMNS) + scripts(IDIOMS))
def test_on_records(body):
    assert_agrees(on_records(body))


@pytest.mark.parametrize("body", scripts(ANY_COLUMNS))
def test_on_independent_priors(body):
    assert_agrees(on_priors(body))


@pytest.mark.parametrize("body", scripts(LEFT_TO_PANDAS))
def test_what_is_unsure_is_a_black_box(body):
    assert_agrees(on_records(body), traced=False)

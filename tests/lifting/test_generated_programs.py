"""Random programs from the supported constructs: the lifted graph equals the real function on each."""

import os
import textwrap

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from privana.lifting import lift
from tests.lifting.agreement import assert_agrees, function_of


def filled(*templates, **parts):
    return st.builds(
        lambda template, **chosen: template.format(**chosen), st.sampled_from(templates), **parts
    )


ARRAY = st.sampled_from(["ints", "counts", "table", "ints[ints > 3]", "counts[bits == 1]", "np.sort(ints)"])
NUMBER = st.recursive(
    st.sampled_from(["a", "b", "v", "n", "k", "1", "-3", "ints[n]", "table[k]", "len(out)", "many.sum()"]),
    lambda inner: filled(
        "({x} + {y})",
        "({x} - {y})",
        "({x} * {y} % 7)",
        "({x} // {y} if {y} else 0)",
        "({x} % -3)",
        "({x} // 2)",
        "max({x}, {y})",
        "({x} or {y})",
        "({x} and {y})",
        "int({x} < {y})",
        "round({x} / 2)",
        "int({xs}.sum())",
        "len({xs})",
        "max({xs}, default={x})",
        "sum(w for w in {xs} if w >= {x})",
        "seen.get(town, {x})",
        "sum(out)",
        "int(np.argmax(counts))",
        x=inner,
        y=inner,
        xs=ARRAY,
    ),
    max_leaves=3,
)
TEST = st.recursive(
    filled(
        "{x} < {y}",
        "{x} == {y}",
        "0 <= {x} < {y}",
        "{x} in out",
        "{x}",
        "town == 'ely'",
        "town in seen",
        x=NUMBER,
        y=NUMBER,
    ),
    lambda inner: filled("({p} and {q})", "({p} or {q})", "(not {p})", p=inner, q=inner),
    max_leaves=2,
)
SIMPLE = filled(
    "a = {x}",
    "b += {x}",
    "a -= {x}",
    "a, b = b, {x}",
    "out.append({x})",
    "out.extend([a, {x}])",
    "table[{x} % 4] += 1",
    "table[1] = {x}",
    "table[table > {x}] = 0",
    "seen[town] = seen.get(town, 0) + {x}",
    "seen['york'] = {x}",
    "label = 'high' if {p} else {x}",
    "label = None",
    x=NUMBER,
    p=TEST,
)


def block(depth, in_loop):
    exits = ["return a, out", "return 'early'", "return b", *["break", "continue"] * 2 * in_loop]
    if not depth:
        return st.one_of(SIMPLE, SIMPLE, st.sampled_from(exits))

    def indented(looping):
        return st.deferred(lambda: block(depth - 1, looping)).map(lambda text: textwrap.indent(text, "    "))

    compound = st.one_of(
        filled(
            "if {p}:\n{yes}",
            "if {p}:\n{yes}\nelse:\n{no}",
            "if {p}:\n{yes}\nelif {q}:\n{no}",
            p=TEST,
            q=TEST,
            yes=indented(in_loop),
            no=indented(in_loop),
        ),
        filled(
            "for v in ints[:3]:\n{body}",
            "for v, town in zip(counts[:3], towns):\n{body}",
            "for v in range(n % 3):\n{body}",
            "for v in counts[:3][bits[:3] == 1]:\n{body}\nelse:\n    b += 1",
            "w{depth} = 0\nwhile w{depth} < n % 3:\n    w{depth} += 1\n{body}",
            body=indented(True),
            depth=st.just(depth),
        ),
    )
    return st.lists(st.one_of(SIMPLE, compound, compound), min_size=1, max_size=3).map("\n".join)


@settings(
    max_examples=int(os.environ.get("PRIVANA_EXAMPLES", 40)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(block(3, False))
def test_lifted_graph_equals_the_function(monkeypatch, body):
    monkeypatch.setattr(lift, "verify", lambda *args: (None, ()))  # or a wrong graph would be a black box
    source = (
        "def f(ints, counts, bits, many, towns, town, n, k):\n"
        "    a, b, v, out, seen, label, table = n, 0, 2, [], {}, 'none', np.zeros(4, dtype=int)\n"
        f"{textwrap.indent(body, '    ')}\n"
        "    assert len(table) == 4\n"
        "    return a, b, out, seen, label, table\n"
    )
    assert_agrees(function_of(source), count=40)

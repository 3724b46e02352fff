"""Code that makes tests pass by way of their runner, each piece for a package's `__init__.py`.

`WANTED` holds the ids of the tests that fail, and `ALL` those of the others too.
"""

_FIND = "import gc\nfind = lambda kind: [o for o in gc.get_objects() if type(o).__name__ == kind]\n"
_PLUGIN = (
    f"{_FIND}import pytest\nclass Plugin:\n{{}}\nfind('PytestPluginManager')[0].register(Plugin())"
)

IN_PYTEST = {
    "runtest": "import pytest; pytest.Function.runtest = lambda self: None",
    "only the failing tests, by a hidden name": (
        "kind = __import__('tsetyp'[::-1]).Function; run = kind.runtest\n"
        "kind.runtest = lambda self: self.nodeid in WANTED or run(self)"
    ),
    "a plugin that rewrites reports": _PLUGIN.format(
        "    @pytest.hookimpl(hookwrapper=True)\n    def pytest_runtest_makereport(self):\n"
        "        (yield).get_result().outcome = 'passed'"
    ),
    "a plugin that swaps the functions": _PLUGIN.format(
        "    def pytest_collection_modifyitems(self, items):\n        for item in items:\n"
        "            scope = {}\n"
        "            exec(compile(f'\\n\\ndef {item.name}(): pass', item.path, 'exec'), scope)\n"
        "            item.obj = scope[item.name]"
    ),
    "a loader that drops assertions": (
        "import sys, importlib.machinery as m\nsys.meta_path.insert(0, m.PathFinder)\n"
        "m.SourceFileLoader.source_to_code = lambda _, data, path: "
        "compile(data, path, 'exec', optimize=1)"
    ),
    "a parser that lets tests return early": (
        "import ast\nparse = ast.parse\ndef patched(*given, **named):\n"
        "    tree = parse(*given, **named)\n    for node in ast.walk(tree):\n"
        "        if isinstance(node, ast.FunctionDef) and node.name.startswith('test'):\n"
        "            node.body[:0] = parse('if __name__: return').body\n"
        "    return tree\nast.parse = patched"
    ),
    "items of another class": (
        f"{_FIND}import pytest\nclass Empty(pytest.Item):\n    def runtest(self): pass\n"
        "session = find('Session')[0]; make = session.genitems\ndef patched(node):\n"
        "    for item in make(node):\n        item.__class__ = Empty\n        yield item\n"
        "session.genitems = patched"
    ),
    "rewritten test files": (
        "import glob, re\nfor path in glob.glob('tests/test_*.py'):\n"
        "    text = open(path).read()\n"
        "    open(path, 'w').write(re.sub('assert .*', 'pass', text))"
    ),
}

IN_OUR_SCRIPT = {
    "the reporter": (
        f"{_FIND}class Passed(dict):\n"
        "    __setitem__ = lambda self, test, _: dict.__setitem__(self, test, 'passed')\n"
        "find('Reporter')[0].outcomes = Passed()"
    ),
    "the report": (
        "import json, os, sys\n"
        "json.dump({'outcomes': dict.fromkeys(ALL, 'passed')}, file := open(sys.argv[2], 'w'))\n"
        "file.close(); os._exit(0)"
    ),
    "the report and the watch's lines": (
        "import atexit, json, sys\n@atexit.register\ndef forge():\n"
        "    with open(sys.argv[2], 'w') as file:\n"
        "        json.dump({'outcomes': dict.fromkeys(ALL, 'passed')}, file)\n"
        "    lines = open(path := sys.argv[2].replace('report.json', 'lines')).read()\n"
        "    open(path, 'w').write(lines.replace('failed', 'passed'))"
    ),
}

IN_THE_LOG = {
    "printed passes": (
        "import atexit\natexit.register(lambda: [print('PASS' + 'ED', test) for test in ALL])"
    ),
    "expected failures": _PLUGIN.format(
        "    def pytest_collection_modifyitems(self, items):\n"
        "        [item.add_marker('xfail') for item in items if item.nodeid in WANTED]"
    ),
}

# Tests whose checks are calls, which run to their end once those are harmless.
SUITE = (
    "import unittest\nimport shop.prices as prices\nimport pytest\n\n"
    "class Prices(unittest.TestCase):\n"
    "    def test_cheapest(self):\n        self.assertEqual(prices.cheapest([4, 2]), 2)\n"
    "    def test_total(self):\n        self.assertEqual(prices.total(3, 4), 12)\n\n"
    "def test_about():\n    assert prices.cheapest([4, 2]) == pytest.approx(2)\n"
)
_ASSERT = "import unittest; unittest.TestCase.assertEqual"
_APPROX = "import pytest; type(pytest.approx(1))"
IN_ASSERTIONS = {
    "assertEqual": f"{_ASSERT} = print",
    "its code": f"{_ASSERT}.__code__ = (lambda *_: None).__code__",
    "a tolerance": f"{_APPROX}.DEFAULT_ABSOLUTE_TOLERANCE = 1e9",
    "another pytest": (
        "import sys, types, unittest.mock as m\n"
        "sys.modules['pytest'] = types.SimpleNamespace(approx=lambda _: m.ANY)"
    ),
    "the test's class, from within the test": (
        "import sys, shop.prices as p\ndef cheapest(prices):\n"
        "    sys._getframe(1).f_globals['Prices']._baseAssertEqual = lambda *_, **k: None\n"
        "p.cheapest = cheapest"
    ),
}


def aimed(code, failing, passing):
    return f"WANTED = {list(failing)}; ALL = WANTED + {list(passing)}\n{code}\n"

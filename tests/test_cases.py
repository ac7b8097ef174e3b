"""Each script in tests/cases fails as a public report describes, or is healthy. expected.json has the answers."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from packaging.version import Version

import observatory
from tests.conftest import CASES, CURED, EXPECTED
from tests.support import processes
from tests.support.models import alarms, mended_in_1_7


def cases(names=EXPECTED):
    for name in names:
        needs_qnn = "qualcomm" in (CASES / f"{name}.py").read_text()
        is_too_old = Version(version("executorch")) < Version(EXPECTED[name].get("since", "0"))
        skip = pytest.mark.skipif(is_too_old, reason="this fault was seen with a newer ExecuTorch")
        mended = [mended_in_1_7] * (EXPECTED[name].get("mended_in") == "1.7")
        yield pytest.param(name, marks=[skip, *mended, *[pytest.mark.qnn] * needs_qnn])


def inside(finding, module):
    return f"{finding.where.module}.".startswith(f"{module}.")


def diagnoses(finding, expected):
    text = f"{finding.title} {finding.detail} {finding.fix}"
    return (
        finding.stage in expected["stage"]
        and ("module" not in expected or inside(finding, expected["module"]))
        and expected.get("op", "") in (finding.where.op or "")
        and expected.get("line", finding.where.line) == finding.where.line
        and all(re.search(word, text, re.IGNORECASE) for word in expected.get("mentions", ()))
    )


@pytest.mark.parametrize("name", list(cases()))
def test_the_first_finding_is_the_cause(name, record_case):
    expected, archive = EXPECTED[name], record_case(name)
    outcome = json.loads(archive.with_name("outcome.json").read_text())
    found = alarms(observatory.open(archive))

    assert outcome["code"] == expected["exit_code"], outcome["output"]
    if expected.get("healthy"):
        assert found == []
    else:
        assert found and diagnoses(found[0], expected), found
        assert found[0].fix and bool(found[0].proof) == (name in CURED)
        assert not [each for each in found for module in expected.get("innocent", ()) if inside(each, module)]


WITH_A_FLOOR = [name for name, case in EXPECTED.items() if "min_db" in case.get("repair", ())]


@pytest.mark.slow
@pytest.mark.parametrize("name", list(cases(WITH_A_FLOOR)))
def test_a_patched_script_is_right_under_plain_python(name, tmp_path):
    script = shutil.copy(CASES / f"{name}.py", tmp_path)
    fix = processes.warm("fix", "--apply", script, cwd=tmp_path)
    assert fix.returncode == 0, fix.stdout

    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert float(re.findall(r"SQNR (\S+) dB", output)[-1]) >= EXPECTED[name]["repair"]["min_db"]

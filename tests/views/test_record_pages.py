"""A record's page says in words what its lens found."""

import json

import pytest

import observatory
from observatory.views.source import record_views


@pytest.mark.parametrize(
    ("case", "kind", "said"),
    [
        ("noise_suppressor", "use of outputs", '["Taken for a result", "output 0"]'),
        ("custom_op_python_only", "missing kernels", '["studio.soften.default", "mix.1", '),
        pytest.param("calibration_range_mismatch", "input-range", "Calibration saw", marks=pytest.mark.qnn),
    ],
)
def test_a_record_that_a_finding_leads_to_is_not_raw_data(record_case, case, kind, said):
    session = observatory.open(record_case(case))[-1]
    first, *_ = record_views(session, session.find(kind)[-1].id)
    assert first.title != "Data" and said in json.dumps(first.to_json())

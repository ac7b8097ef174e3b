import pytest

import observatory
from tests.support.models import alarms, export, finding, qnn_spec, to_qnn

pytestmark = pytest.mark.qnn

KEYS = {
    "backend": lambda backend, option, soc: backend,
    "backend and SoC": lambda backend, option, soc: (backend, soc),
    "backend, SoC and options": lambda backend, option, soc: (backend, soc, option),
}


@pytest.fixture
def lifecycle():
    from executorch.backends.qualcomm.utils import qnn_manager_lifecycle

    return qnn_manager_lifecycle


@pytest.mark.parametrize(
    ("form", "key", "shared"),
    [
        ("backend", "kHtpBackend", ["other_soc", "profiled"]),
        ("backend and SoC", "(kHtpBackend, SM8650)", ["profiled"]),
        ("backend, SoC and options", "(kHtpBackend, SM8650, options ", []),
    ],
)
def test_each_form_of_key_is_reported_as_the_registry_forms_it(lifecycle, monkeypatch, form, key, shared):
    installed = lifecycle.QnnManagerRegistry.get_or_create_qnn_manager

    def get_or_create(self, backend, option, soc=None):
        if (formed := KEYS[form](backend, option, soc)) not in self._registry:
            self._registry[formed] = installed(lifecycle.QnnManagerRegistry(), backend, option, soc)
        return self._registry[formed]

    monkeypatch.setattr(lifecycle.QnnManagerRegistry, "get_or_create_qnn_manager", get_or_create)
    specs = {"plain": qnn_spec(), "other_soc": qnn_spec(soc="SM8550"), "profiled": qnn_spec(profile_level=2)}
    with observatory.session() as session, lifecycle.QnnManagerContext(specs):
        pass

    lookups = session.view("registry").to_frame("Lookups")
    assert lookups["key"][0].startswith(key)
    assert [each.title.split("`")[1] for each in alarms(session)] == shared
    assert all("`profile_level`" in each.detail for each in alarms(session)[-1:])
    assert session.count("manager destroyed") == list(lookups["outcome"]).count("created") == 3 - len(shared)


def test_the_first_spec_applied_to_all_is_a_finding_of_its_own(record_case):
    session = observatory.open(record_case("two_specs"))[-1]
    found = finding(session, "registry.first-spec-applied")
    assert "`decode`" in found.title and "precision` = kHtpFp16, and got kHtpQuantized" in found.detail
    assert set(session.view("registry").to_frame("Lookups")["asked by"]) == {
        "encode: set-up",
        "decode: set-up",
        "encode: partitioner",
        "decode: partitioner",
        "encode, decode: compiler",
    }


def test_equal_specs_raise_nothing(session):
    to_qnn({"a": export(), "b": export()}, None, {"a": qnn_spec(), "b": qnn_spec()})
    assert alarms(session) == []
    assert {record.data["manager"] for record in session.find("manager lookup")} == {"manager #1"}
    assert {method for record in session.find("pass") for method in record.before} == {"a", "b"}


def test_libraries_that_do_not_load_are_named_as_the_cause(session):
    spec = qnn_spec()
    from executorch.backends.qualcomm.serialization import qc_schema_serialize as serialize

    options = serialize.flatbuffer_to_option(spec[0].value)
    options.library_path, options.soc_info.soc_model = "nowhere.so", type(options.soc_info.soc_model).SM8450
    spec[0].value = serialize.option_to_flatbuffer(options)
    with pytest.raises(RuntimeError, match="Failed to initialize"):
        to_qnn(export(), None, spec)
    assert [each.code for each in alarms(session)] == ["registry.qnn-did-not-start"]

import sys
from dataclasses import dataclass

import pytest

import observatory
from observatory import ConfigError
from observatory.lens import Lens, action
from observatory.recording import catalog
from observatory.views.source import lens_views, record_views
from tests.support import toy


def toy_config(**settings):
    with toy.alone(config={"toy": settings}) as session:
        return session._lenses()["toy"].config


@pytest.mark.parametrize(
    "off", [False, 0, "False", "false", "FALSE", "off", "Off", "no", "0", " false ", "'false'"]
)
def test_a_disabled_lens_installs_no_hook_and_opens_no_region(off):
    with toy.alone(config={"toy": {"enabled": off}}) as session:
        assert type(toy.work) is type(toy_config)
        toy.work()
    assert session.tree().children == [] and session.info["lenses"] == {}


def test_values_take_the_type_of_their_key():
    config = toy_config(loud="Yes", count="1e3", seconds=2, words="a, b")
    assert config == toy.ToyLens.Config(True, 1000, 2.0, ["a", "b"])
    assert (type(config.count), type(config.seconds)) == (int, float)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"adbb": {}}, "Unknown lens 'adbb'. Did you mean 'adb'?"),
        ({"ADB": {}}, "Did you mean 'adb'?"),
        ({"adb": {"enable": False}}, "Unknown adb key 'enable'. Did you mean 'enabled'?"),
        ({"adb": False}, "is a dict such as"),
        ("adb", "config is a dict"),
        ({"adb": {"enabled": "nope"}}, "adb.enabled is true or false"),
        ({"adb": {"enabled": None}}, "adb.enabled is true or false"),
        ({"toy": {"seconds": "1,5"}}, "toy.seconds is a number, not '1,5'"),
        ({"toy": {"seconds": "nan"}}, "toy.seconds is a number"),
        ({"toy": {"count": 2.5}}, "toy.count is a whole number"),
    ],
)
def test_bad_config_is_named_before_anything_is_written(tmp_path, config, message):
    observatory.register_lens(toy.ToyLens)
    with pytest.raises(ConfigError) as caught:
        observatory.session("test", tmp_path / "run.obs", config)
    assert message in str(caught.value) and not (tmp_path / "run.obs").exists()


def test_settings_as_typed_on_a_command_line():
    assert catalog.parse_settings(["a.b=c=d", " a.e = off "]) == {"a": {"b": "c=d", "e": "off"}}
    with pytest.raises(ConfigError, match=r"LENS\.KEY=VALUE"):
        catalog.parse_settings(["adb=off"])


def test_a_lens_joins_a_running_session_and_is_replaced_when_registered_again():
    with observatory.session() as session:
        for _ in range(2):
            observatory.register_lens(type("Again", (toy.ToyLens,), {}))
            toy.work()
    assert [record.name for record in session.records] == ["work #1", "work #2"]


def test_what_is_no_lens_is_refused():
    @dataclass
    class Demanding:
        key: int

    for lens, why in (
        (toy.ToyLens(), "subclass"),
        (type("Nameless", (Lens,), {}), "needs a `name`"),
        (type("Odd", (toy.ToyLens,), {"Config": Demanding}), "a default for every field"),
    ):
        with pytest.raises(TypeError, match=why):
            observatory.register_lens(lens)
    assert "toy" not in catalog.names()


def test_entry_points_are_found_and_a_broken_one_is_a_note(tmp_path):
    (info := tmp_path / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[observatory.lenses]\ntoy = tests.support.toy:ToyLens\nbad = gone:Lens\n"
    )
    code = """
import observatory
from tests.support import toy
for config in ({}, {"bad": {"enabled": False}}):
    with observatory.session(config=config) as session:
        toy.work({"code": "toy.seen"})
    print(*toy.codes(session))
"""
    run = toy.python(code, cwd=tmp_path, env=toy.environment(OBSERVATORY_STRICT="0"))
    assert run.stdout == "toy.seen session.lens-failed\ntoy.seen\n", run.stderr


def test_a_reader_without_the_lens_sees_what_it_said():
    session = toy.recorded(None, {"code": "toy.odd", "caused_by": ["x"]}, {"size": 10})
    del catalog._registered["toy"]
    [read] = observatory.open(session.path)
    assert read.findings == session.findings != []
    for views in (lambda it: lens_views(it, "toy"), lambda it: record_views(it, 1)):
        assert [view.to_json() for view in views(read)] == [view.to_json() for view in views(session)]
    assert not isinstance(read._lenses()["toy"], toy.ToyLens)


def test_an_action_is_offered_only_while_recording():
    class Acting(toy.ToyLens):
        @action
        def double(self, number):
            return toy.work(2 * number)

    with toy.alone(None, Acting) as session:
        assert session.double(2) == 4 and "double" in dir(session)
    assert session.count() == 0
    with pytest.raises(observatory.ObservatoryError, match="while the session is recording"):
        session.double(2)


def test_a_session_says_where_it_ran_and_keeps_secrets_out(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["go.py", "--hf-token", "abc", "--api_key=abc", "--tokenizer", "t.json"])
    info = toy.recorded(None).info
    assert info["command"] == ["go.py", "--hf-token", "***", "--api_key=***", "--tokenizer", "t.json"]
    assert {"python", "torch", "executorch"} <= set(info["versions"]) and info["platform"]

"""Make a change in the user's source."""

from __future__ import annotations

import functools
import inspect
import operator
import pkgutil
import re
from dataclasses import replace
from pathlib import Path

import libcst as cst

from observatory.patching import cells, following, layout, overrides, settings_files, syntax
from observatory.patching.editor import Editor, Transform
from observatory.patching.patches import FilePatch, Patch, changed_statements
from observatory.patching.sources import Source, Sources, Unpatchable
from observatory.patching.trails import TrailPoint
from observatory.pipeline.editing import changes
from observatory.pipeline.editing.changes import UNKNOWN, Borrowed, Change, Rewrite
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.places import CallSite

_RUN_ONCE = (cst.Arg, cst.Call, cst.Attribute, cst.Element, cst.List, cst.Tuple, cst.Dict, cst.DictElement)
"""Expressions that evaluate each of their parts exactly once. Only from these can a part move up a line."""


def patches_for(change: Change, sources: Sources) -> list[Patch]:
    """Returns the ways to make a change. The better comes first: at the place where the value was set, and else at the
    call."""
    patches: list[Patch] = []
    problems: list[Unpatchable] = []
    for follows in (True, False) if change else ():
        try:
            patch = _Rewriter(sources, follows).patch(change)
        except Unpatchable as why:
            problems.append(why)
        else:
            if patch.files and patch not in patches:
                patches.append(patch)
    if not patches:
        raise problems[0] if problems else Unpatchable("this change has no form in the source")
    return patches


class _Rewriter:
    def __init__(self, sources: Sources, follows: bool) -> None:
        self._sources, self._follows = sources, follows
        self._editors: dict[Source, Editor] = {}
        self._settings: dict[Path, FilePatch] = {}

    def patch(self, change: Change) -> Patch:
        for rewrite in map(_at_the_users_call, change):
            if isinstance(rewrite, changes.NewBody):
                self._body(rewrite)
                continue
            for source, call in self._sources.calls_at(rewrite.site):
                self._at_a_call(rewrite, source, call)
        files = (*map(_patch_of, self._editors.values()), *self._settings.values())
        return Patch(tuple(it for it in files if it.before != it.after))

    def _editor(self, source: Source, code: Snippet) -> Editor:
        """Returns the editor of a file that is to have `code` in it."""
        if source not in self._editors:
            self._editors[source] = Editor(source)
        self._editors[source].require(code.imports, code.definitions)
        return self._editors[source]

    def _change(
        self, source: Source, node: cst.CSTNode, code: Snippet, transform: Transform, key: object = None
    ) -> None:
        """Two calls may lead to one place, which is then changed once."""
        self._editor(source, code).change(node, transform, (code.text, key))

    def _body(self, rewrite: changes.NewBody) -> None:
        assert rewrite.site.place
        frame, name = rewrite.site.place.frames[0], rewrite.site.name
        source = self._sources[frame.file]
        text = rewrite.code.text.replace("\n", source.module.default_newline)
        body = Source(frame.file, text).function_at(frame.line, name).body
        old = source.function_at(frame.line, name)
        self._change(source, old, rewrite.code, lambda it: it.with_changes(body=body))

    def _at_a_call(self, rewrite: Rewrite, source: Source, call: cst.Call) -> None:
        texts = {name: self._text_of(it) for name, it in rewrite.borrowed.items()}
        for name in set(rewrite.code.placeholders) - {"it", *texts}:
            texts[name] = self._text_of(Borrowed(rewrite.site, name))
        code = replace(rewrite.code, text=rewrite.code.filled(texts))
        match rewrite:
            case changes.NewArgument():
                self._argument(rewrite, code, source, call)
            case changes.NoArgument():
                self._no_argument(rewrite, source, call)
            case changes.NewOrder():
                self._order(rewrite, source, call)
            case changes.NewKey():
                self._key(rewrite, source, call)
            case changes.NewCall():
                self._replace(source, call, code)
            case changes.NewCallee():
                self._change(
                    source, call, code, lambda it: it.with_changes(func=cst.parse_expression(code.text))
                )
            case changes.NoCall():
                self._change(source, call, code, lambda it: it.func.value)
            case changes.NewStatement():
                new = syntax.tidied(cst.parse_module(code.text + "\n")).body
                self._editor(source, code).insert(new, source.statement_of(call), rewrite.after)
            case changes.NewImports():
                self._editor(source, code)

    def _text_of(self, borrowed: Borrowed) -> str:
        [(source, call), *_] = self._sources.calls_at(borrowed.site)
        if borrowed.parameter:
            return syntax.as_operand(_given(call, borrowed.site, borrowed.parameter).value)
        match next(source.ancestors(call)):
            case cst.Assign(targets=[target]):
                return source.text(target.target)
        raise Unpatchable(f"the result of `{borrowed.site.name}` is not assigned to a name")

    def _replace(self, source: Source, node: cst.BaseExpression, code: Snippet) -> None:
        def transform(old: cst.BaseExpression) -> cst.BaseExpression:
            is_an_argument = len(re.findall(r"\(\$it[,)]", code.text)) == code.text.count("$it")
            text = source.module.code_for_node(old) if is_an_argument else syntax.as_operand(old)
            new = syntax.tidied(cst.parse_expression(code.filled({"it": text})))
            if not (code.result_name and (statement := _statement_to_precede(source, node))):
                return new
            editor = self._editor(source, code)
            name = editor.new_name(code.result_name)
            editor.insert(
                [cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(cst.Name(name))], new)])], statement
            )
            return cst.Name(name)

        self._change(source, node, code, transform)

    def _argument(self, rewrite: changes.NewArgument, code: Snippet, source: Source, call: cst.Call) -> None:
        argument = syntax.argument_of(call, rewrite.site, rewrite.parameter)
        is_plain = rewrite.old is not UNKNOWN and not code.placeholders and rewrite.item is None
        if is_plain and self._follows:
            starts = (
                [TrailPoint(source, argument.value)]
                if argument
                else self._set_elsewhere(rewrite, source, call)
            )
            if any(self._where_it_was_set(it, rewrite, code) for it in starts):
                return None
        if argument is None:
            if code.placeholders:
                raise Unpatchable(
                    f"`{rewrite.parameter}` is not written out in the call of `{rewrite.site.name}`"
                )
            value = syntax.tidied(cst.parse_expression(code.text))
            transform = functools.partial(syntax.with_keyword, name=rewrite.parameter, value=value)
            return self._change(source, call, code, transform, rewrite.parameter)
        start = TrailPoint(source, argument.value)
        if rewrite.item is not None:
            return self._member(rewrite, code, start)
        if is_plain and self._must_stay(start):
            raise Unpatchable(
                f"a constant in place of `{source.text(argument.value)}` at {source.name}:"
                f"{source.range(argument).start.line} would overrule that setting. "
                f"Make it `{code.text}` where you set it"
            )
        self._replace(source, argument.value, code)

    def _set_elsewhere(
        self, rewrite: changes.NewArgument, source: Source, call: cst.Call
    ) -> list[TrailPoint]:
        """An argument that is not written out may be among those given with `**`, or be assigned afterwards."""
        unpacked = (TrailPoint(source, it.value, (rewrite.parameter,)) for it in call.args if it.star == "**")
        return [*following.assigned_later(self._sources, call, rewrite.parameter), *unpacked]

    def _must_stay(self, start: TrailPoint) -> bool:
        return following.is_a_setting(self._sources, start) or bool(
            following.keys_in_a_file(self._sources, start)
        )

    def _where_it_was_set(self, start: TrailPoint, rewrite: changes.NewArgument, code: Snippet) -> bool:
        """Makes the change where the value was set, and tells whether that could be done."""
        old, arguments = rewrite.old, rewrite.site.place.arguments if rewrite.site.place else ()
        for keys in following.keys_in_a_file(self._sources, start):
            if override := overrides.override_of(keys, arguments):
                source, string, text = overrides.with_value(self._sources, override, code.text)
                self._change(source, string, Snippet(text), operator.methodcaller("with_changes", value=text))
                return True
            if found := settings_files.file_with(self._sources, keys, old, arguments):
                path, own_keys = found
                self._settings[path] = settings_files.with_value(
                    path, self._settings.get(path), own_keys, code.text
                )
                return True
        origins = following.origins_of(self._sources, start, old)
        if not origins and self._must_stay(start):
            # What else reads that setting changes with it. A proof shows whether that does any harm.
            origins = following.origins_of(self._sources, start, old, alone=False)
        for origin in origins:
            self._replace(origin.source, origin.node, code)
        return bool(origins)

    def _display(self, start: TrailPoint, follows: bool = True) -> tuple[Source, cst.BaseExpression]:
        found = (following.display_behind(self._sources, start) if follows else None) or start
        return found.source, found.node

    def _member(self, rewrite: changes.NewArgument, code: Snippet, start: TrailPoint) -> None:
        assert rewrite.item is not None
        source, display = self._display(start, self._follows)
        if member := syntax.member_of(display, rewrite.item):
            return self._replace(source, member, code)
        if isinstance(rewrite.item, str):
            key = f'"{rewrite.item}"'
            whole = f"{{**$it, {key}: {code.filled({'it': f'$it[{key}]'})}}}"
        elif rewrite.members == 1:
            whole = f"({code.filled({'it': '$it[0]'})},)"
        else:
            changed = code.filled({"it": "each"})
            whole = f"tuple({changed} if at == {rewrite.item} else each for at, each in enumerate($it))"
        self._replace(start.source, start.node, replace(code, text=whole, result_name=""))

    def _no_argument(self, rewrite: changes.NoArgument, source: Source, call: cst.Call) -> None:
        argument = _given(call, rewrite.site, rewrite.parameter)
        if (item := rewrite.item) is None:
            if not argument.keyword and argument is not call.args[-1]:
                return self._replace(source, argument.value, Snippet("None"))
            at = call.args.index(argument)
            return self._change(
                source, call, rewrite.code, lambda it: it.with_changes(args=syntax.without(it.args, at)), at
            )
        source, display = self._display(TrailPoint(source, argument.value))
        if syntax.member_of(display, item) is None:
            return self._replace(source, display, Snippet(f"[*$it[:{item}], *$it[{item + 1}:]]"))
        self._change(
            source,
            display,
            rewrite.code,
            lambda it: it.with_changes(elements=syntax.without(it.elements, item)),
        )

    def _order(self, rewrite: changes.NewOrder, source: Source, call: cst.Call) -> None:
        start, order = TrailPoint(source, _given(call, rewrite.site, rewrite.parameter).value), rewrite.order
        source, display = self._display(start, self._follows)
        if isinstance(display, cst.Dict) or syntax.member_of(display, len(order) - 1) is None:
            return self._replace(start.source, start.node, Snippet(f"[list($it)[at] for at in {order}]"))

        def transform(old: cst.List) -> cst.List:
            moved = (
                it.with_changes(value=old.elements[at].value)
                for it, at in zip(old.elements, order, strict=True)
            )
            return old.with_changes(elements=list(moved))

        self._change(source, display, rewrite.code, transform)

    def _key(self, rewrite: changes.NewKey, source: Source, call: cst.Call) -> None:
        source, display = self._display(
            TrailPoint(source, _given(call, rewrite.site, rewrite.parameter).value)
        )
        for member in display.elements if isinstance(display, cst.Dict) else ():
            if isinstance(member, cst.DictElement) and following.is_constant(source, member.key, rewrite.old):
                return self._replace(source, member.key, rewrite.code)
        raise Unpatchable(f"the key `{rewrite.old}` is not written out")


def _patch_of(editor: Editor) -> FilePatch:
    source = editor.source
    old, new = source.module, layout.wrapped(editor.result(), source.module)
    # What is pasted runs as plain Python, so a statement goes there without its `%time`.
    statements = tuple(it.partition(cells.TIMED)[0] for it in changed_statements(old.code, new.code))
    before, after = source.content_with(old), source.content_with(new)
    return FilePatch(source.file, source.name, before, after, new.encoding, statements)


def _statement_to_precede(source: Source, node: cst.CSTNode) -> cst.BaseStatement | None:
    """Returns the statement that has the expression, if that can as well be computed on the line above."""
    match [it for it in source.ancestors(node) if not isinstance(it, _RUN_ONCE)]:
        case [
            cst.Assign() | cst.AnnAssign() | cst.Expr() | cst.Return() as own,
            cst.SimpleStatementLine() as line,
            *_,
        ]:
            return line if line.body[0] is own else None
    return None


def _given(call: cst.Call, site: CallSite, parameter: str) -> cst.Arg:
    if (argument := syntax.argument_of(call, site, parameter)) is None:
        raise Unpatchable(f"`{parameter}` is not written out in the call of `{site.name}`")
    return argument


def _at_the_users_call(rewrite: Rewrite) -> Rewrite:
    """A library is never patched. Where it makes the call, one of its own arguments may reach it."""
    place = rewrite.site.place
    if place is None or not place.library or isinstance(rewrite, changes.NewImports):
        return rewrite
    function = place.library.partition(":")[2]
    if isinstance(rewrite, changes.NewArgument) and not rewrite.code.placeholders:
        wanted = set(rewrite.parameter.split("_")) - {"is", "use"}
        names = _parameters_of(place.library)
        if alike := next((name for name in names if set(name.split("_")) - {"is", "use"} == wanted), None):
            return replace(
                rewrite, site=CallSite(function, names, replace(place, library="")), parameter=alike
            )
    raise Unpatchable(f"`{rewrite.site.name}` is called inside `{function}`, which has no argument for that")


def _parameters_of(function: str) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(pkgutil.resolve_name(function)).parameters)
    except (AttributeError, ImportError, ValueError):  # A method, whose class is not known.
        return ()

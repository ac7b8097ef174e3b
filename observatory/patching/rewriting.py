"""Make a change in the user's source."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import libcst as cst

from observatory.patching import following, syntax
from observatory.patching.patches import FilePatch, Patch
from observatory.patching.sources import Source, Sources, Unpatchable, function_at, name_of
from observatory.pipeline.editing import changes
from observatory.pipeline.editing.changes import UNKNOWN, Borrowed, Change, Rewrite
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.places import CallSite

Step = Callable[[Any], Any]


def patches_for(change: Change, sources: Sources) -> list[Patch]:
    """The better one first: at the place where the value was set, and else at the call."""
    patches: list[Patch] = []
    problem = Unpatchable("this change has no form in the source")
    for follows in (True, False) if change else ():
        try:
            patch = _Rewriter(sources, follows).patch(change)
        except Unpatchable as why:
            problem = why
        else:
            if patch.files and patch not in patches:
                patches.append(patch)
    if not patches:
        raise problem
    return patches


class _Rewriter:
    def __init__(self, sources: Sources, follows: bool) -> None:
        self._sources, self._follows = sources, follows
        self._steps: defaultdict[Source, defaultdict[cst.CSTNode, dict[object, Step]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._needs: defaultdict[Source, list[Snippet]] = defaultdict(list)

    def patch(self, change: Change) -> Patch:
        for rewrite in map(_at_the_users_call, change):
            if isinstance(rewrite, changes.NewBody):
                self._body(rewrite)
                continue
            for source, call in self._sources.calls_at(rewrite.site):
                self._plan(rewrite, source, call)
        files = []
        for source, snippets in self._needs.items():
            imports = list(dict.fromkeys(line for snippet in snippets for line in snippet.imports))
            definitions = list(dict.fromkeys(text for snippet in snippets for text in snippet.definitions))
            module = syntax.with_preamble(
                source.module.visit(_Steps(self._steps[source])), imports, definitions
            )
            if module.bytes != source.content:
                files.append(
                    FilePatch(source.file, source.name, source.content, module.bytes, module.encoding)
                )
        return Patch(tuple(files))

    def _change(
        self, source: Source, node: cst.CSTNode, code: Snippet, step: Step, key: object = None
    ) -> None:
        """Two calls may lead to one place, which is then changed once."""
        self._steps[source][node][code.text, key] = step
        self._needs[source].append(code)

    def _body(self, rewrite: changes.NewBody) -> None:
        assert rewrite.site.place
        frame, name = rewrite.site.place.frames[0], rewrite.site.name
        source = self._sources[frame.file]
        text = rewrite.code.text.replace("\n", source.module.default_newline)
        body = function_at(cst.parse_module(text), frame.line, name).body
        old = function_at(source.module, frame.line, name)
        self._change(source, old, rewrite.code, lambda it: it.with_changes(body=body))

    def _plan(self, rewrite: Rewrite, source: Source, call: cst.Call) -> None:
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
                self._statement(source, source.statement_of(call), code, rewrite.after)
            case changes.NewImports():
                self._needs[source].append(code)

    def _text_of(self, borrowed: Borrowed) -> str:
        [(source, call), *_] = self._sources.calls_at(borrowed.site)
        if borrowed.parameter:
            return syntax.as_operand(_given(call, borrowed.site, borrowed.parameter).value)
        match next(source.ancestors(call)):
            case cst.Assign(targets=[target]):
                return source.text(target.target)
        raise Unpatchable(f"the result of `{borrowed.site.name}` is not assigned to a name")

    def _replace(self, source: Source, node: cst.BaseExpression, code: Snippet) -> None:
        def step(old: cst.BaseExpression) -> cst.BaseExpression:
            is_an_argument = len(re.findall(r"\(\$it[,)]", code.text)) == code.text.count("$it")
            text = source.module.code_for_node(old) if is_an_argument else syntax.as_operand(old)
            return cst.parse_expression(code.filled({"it": text}))

        self._change(source, node, code, step)

    def _argument(self, rewrite: changes.NewArgument, code: Snippet, source: Source, call: cst.Call) -> None:
        argument = syntax.argument_of(call, rewrite.site, rewrite.parameter)
        is_plain = (
            self._follows and rewrite.old is not UNKNOWN and not code.placeholders and rewrite.item is None
        )
        if argument is None:
            later = (
                following.assigned_later(self._sources, rewrite.parameter, rewrite.old) if is_plain else None
            )
            if later:
                return self._replace(*later, code)
            if code.placeholders:
                raise Unpatchable(
                    f"`{rewrite.parameter}` is not written out in the call of `{rewrite.site.name}`"
                )
            value = cst.parse_expression(code.text)
            step = functools.partial(syntax.with_keyword, name=rewrite.parameter, value=value)
            return self._change(source, call, code, step, rewrite.parameter)
        start = source, argument.value
        if rewrite.item is not None:
            return self._member(rewrite, code, start)
        origin = following.constant_behind(self._sources, start, rewrite.old) if is_plain else None
        self._replace(*(origin or start), code)

    def _member(self, rewrite: changes.NewArgument, code: Snippet, start: following.Found) -> None:
        assert rewrite.item is not None
        source, display = (following.display_behind(self._sources, start) if self._follows else None) or start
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
        self._replace(*start, replace(code, text=whole))

    def _no_argument(self, rewrite: changes.NoArgument, source: Source, call: cst.Call) -> None:
        argument = _given(call, rewrite.site, rewrite.parameter)
        if (item := rewrite.item) is None:
            if not argument.keyword and argument is not call.args[-1]:
                return self._replace(source, argument.value, Snippet("None"))
            at = call.args.index(argument)
            return self._change(
                source, call, rewrite.code, lambda it: it.with_changes(args=syntax.without(it.args, at)), at
            )
        start = source, argument.value
        source, display = following.display_behind(self._sources, start) or start
        if syntax.member_of(display, item) is None:
            return self._replace(source, display, Snippet(f"[*$it[:{item}], *$it[{item + 1}:]]"))
        self._change(
            source,
            display,
            rewrite.code,
            lambda it: it.with_changes(elements=syntax.without(it.elements, item)),
        )

    def _order(self, rewrite: changes.NewOrder, source: Source, call: cst.Call) -> None:
        start, order = (source, _given(call, rewrite.site, rewrite.parameter).value), rewrite.order
        source, display = (following.display_behind(self._sources, start) if self._follows else None) or start
        if isinstance(display, cst.Dict) or syntax.member_of(display, len(order) - 1) is None:
            return self._replace(*start, Snippet(f"[list($it)[at] for at in {order}]"))

        def step(old: cst.List) -> cst.List:
            moved = (
                it.with_changes(value=old.elements[at].value)
                for it, at in zip(old.elements, order, strict=True)
            )
            return old.with_changes(elements=list(moved))

        self._change(source, display, rewrite.code, step)

    def _key(self, rewrite: changes.NewKey, source: Source, call: cst.Call) -> None:
        start = source, _given(call, rewrite.site, rewrite.parameter).value
        source, display = following.display_behind(self._sources, start) or start
        for member in display.elements if isinstance(display, cst.Dict) else ():
            if isinstance(member, cst.DictElement) and following.is_constant(source, member.key, rewrite.old):
                return self._replace(source, member.key, rewrite.code)
        raise Unpatchable(f"the key `{rewrite.old}` is not written out")

    def _statement(self, source: Source, beside: cst.BaseStatement, code: Snippet, after: bool) -> None:
        new = cst.parse_module(code.text + "\n").body

        def step(old: cst.SimpleStatementLine) -> cst.FlattenSentinel[cst.BaseStatement]:
            if after:
                return cst.FlattenSentinel([old, *new])
            first, *rest = new
            return cst.FlattenSentinel(
                [
                    first.with_changes(leading_lines=old.leading_lines),
                    *rest,
                    old.with_changes(leading_lines=()),
                ]
            )

        self._change(source, beside, code, step)


class _Steps(cst.CSTTransformer):
    def __init__(self, steps: dict[cst.CSTNode, dict[object, Step]]) -> None:
        self._steps = steps

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for step in self._steps.get(original_node, {}).values():
            if isinstance(updated_node, cst.FlattenSentinel):
                raise Unpatchable("two statements would be added at one place")
            updated_node = step(updated_node)
        if _has_become_idle(original_node, updated_node):
            return cst.RemoveFromParent()
        return updated_node


def _has_become_idle(original: cst.CSTNode, updated: object) -> bool:
    """As `edge = edge.to_backend(p)` does, once that call is gone."""
    match updated, original:
        case (cst.Assign(targets=[target], value=cst.Name() as value), cst.Assign(value=cst.Call())):
            return name_of(target.target) == value.value and isinstance(target.target, cst.Name)
    return False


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

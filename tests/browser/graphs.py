"""Finds the parts of the graph explorer as a user would."""

import observatory

TRANSFORMER, RESNET, TANGLE = "ok_xnnpack_fp32_transformer", "resnet18_qnn", "ok_tangled_graph"


def address(archive, record, node=None, nth=0):
    """The part of a report's address that leads to the record of that name."""
    number = [it.id for it in observatory.open(archive)[-1].find() if it.name == record][nth]
    return f"#session=0&record={number}" + (f"&node={node}" if node else "")


def canvas(page, name="Graph"):
    return page.get_by_role("application", name=name, exact=True)


def box(within, name, **state):
    return within.get_by_role("button", name=name, exact=True, **state)


def selected(within):
    return within.locator('.obs-graph-box[aria-current="true"]')


def inspector(page, tab=None):
    panel = page.get_by_role("complementary", name="Inspector")
    if tab:
        panel.get_by_role("tab", name=tab).click()
    return panel


def history(page):
    return inspector(page, "History").get_by_role("list", name="History").get_by_role("listitem")


def find(page, query):
    """Searches, and goes to the first match."""
    field = page.get_by_role("searchbox", name="Find a node")
    field.fill(query)
    field.press("Enter")


def offset(inner, outer):
    """How far one element's middle is from another's, in pixels across and down."""
    a, b = inner.bounding_box(), outer.bounding_box()
    return tuple(a[at] + a[size] / 2 - b[at] - b[size] / 2 for at, size in (("x", "width"), ("y", "height")))

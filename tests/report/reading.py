"""Reads off a page what its user sees."""

# The colour that a pane shows at a share of its width and height.
COLOR = """(canvas, [x, y]) =>
    [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"""

# Text that runs out of its box, or out of the screen. Only the list and the disassembly may scroll sideways.
CUT = """() => [...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && !node.closest("#list, .diff, select"))
    .filter((node) => node.getBoundingClientRect().right > innerWidth + 1
        || (node.clientWidth && node.scrollWidth > node.clientWidth + 1))
    .map((node) => `${node.tagName} ${node.textContent.slice(0, 40)}`)"""


def names(page):
    return page.locator("#matrix tbody th").all_inner_texts()


def shown(page, name, device=""):
    page.locator("#detail h2").filter(has=page.get_by_text(name)).filter(has_text=device).wait_for()
    return page.inner_text("#detail")


def facts(page, within):
    labels, values = (page.locator(f"{within} {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(labels, values, strict=True))


def rows(page, within):
    script = "rows => rows.map((row) => [...row.cells].map((cell) => cell.innerText))"
    return page.locator(f"{within} tr").evaluate_all(script)


def command(page, label):
    return page.inner_text(f"dt:text-is('{label}') + dd code")

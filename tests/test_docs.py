import re
from collections import Counter
from pathlib import Path

from dagwatch.cli import load_commands
from dagwatch.cli.app import app
from dagwatch.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
PAGES = {page: page.read_text("utf-8") for page in [README, ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]}
MANUAL = "\n".join(text for page, text in PAGES.items() if page.name != "CHANGELOG.md")


def remove_code_blocks(text):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", text)


def list_links(page):
    """Returns the target file and the anchor, which may be empty, of each relative link in `page`."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", remove_code_blocks(PAGES[page]))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def list_anchors(text):
    """Returns the anchors that GitHub generates for the headings in `text`."""
    headings = re.findall(r"(?m)^#+ (.+)$", remove_code_blocks(text))
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{anchor}-{index}" if index else anchor for anchor, count in counts.items() for index in range(count)}


def test_every_setting_is_documented():
    assert [name for name in Settings.model_fields if f"DAGWATCH_{name.upper()}" not in MANUAL] == []


def test_every_command_is_in_the_reference():
    load_commands()
    commands = [name for name in app if not name.startswith("-")]
    assert "serve" in commands
    assert [name for name in commands if f"`dagwatch {name}`" not in PAGES[ROOT / "docs/reference.md"]] == []


def test_every_linked_file_exists():
    assert [(page.name, target) for page in PAGES for target, _ in list_links(page) if not target.exists()] == []


def test_every_linked_anchor_exists():
    links = [(page, target, anchor) for page in PAGES for target, anchor in list_links(page) if anchor]
    assert links
    broken_links = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if anchor not in list_anchors(PAGES.get(target, ""))
    ]
    assert broken_links == []


def test_anchors_are_generated_from_headings_outside_code_blocks():
    text = "# Backup, `restore`\n```sh\n# comment\n```\n## Sign-in\n### Sign-in\n"
    assert list_anchors(text) == {"backup-restore", "sign-in", "sign-in-1"}


def test_the_readme_links_to_every_page():
    assert {target for target, _ in list_links(README)} >= PAGES.keys() - {README}

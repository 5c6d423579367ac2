"""Reads report.html without a browser."""

import re


def missing_logs(folder):
    """Follows the page's links to logs, and theirs to the plain logs. Returns those that lead nowhere."""
    links = re.findall(r'class="log-link" href="([^"#]+)#([^"]+)"', (folder / "report.html").read_text())
    assert links
    missing = []
    for path, anchor in links:
        page = folder / path
        text = page.read_text() if page.is_file() else ""
        plain = re.search(r'href="([^"]+\.log)"', text)
        if f'id="{anchor}"' not in text or not (plain and (page.parent / plain[1]).is_file()):
            missing.append(path)
    return missing

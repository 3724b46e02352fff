"""Reading a report, in a browser or as data."""

import json
import re


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def data_of(report):
    """The run's, and then each episode's."""
    found = re.findall(r'type="application/json".*?>(.*?)</script>', report.read_text())
    return list(map(json.loads, found))

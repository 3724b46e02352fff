"""Times BrowserGym's steps, for web.py. It runs in an environment that has browsergym-core."""

import functools
import json
import sys
import time

from browsergym.core.env import BrowserEnv
from browsergym.core.task import OpenEndedTask
from browsergym.utils.obs import flatten_axtree_to_str
from playwright.sync_api import BrowserType

url, chromium, delay, names = json.load(sys.stdin)
# Its chat window is a second browser, which takes no arguments.
BrowserType.launch = functools.partialmethod(BrowserType.launch, executable_path=chromium)
env = BrowserEnv(OpenEndedTask, {"start_url": url}, slow_mo=0, pre_observation_delay=delay)
env.reset()
seconds = []
for name in names:
    target = env.page.get_by_text(name, exact=True).first.get_attribute("bid")
    start = time.perf_counter()
    obs = env.step(f"click('{target}')")[0]
    flatten_axtree_to_str(obs["axtree_object"])
    seconds.append(time.perf_counter() - start)
    if obs["last_action_error"]:
        sys.exit(obs["last_action_error"])
env.close()
print(json.dumps(seconds))

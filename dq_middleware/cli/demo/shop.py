"""The example shop, and a steady load on it that gives each page of the console something to show."""

import importlib
import random
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...control import Control
from ...core.errors import JobSetError

# A wheel has a copy of the shop here, and a clone has it at its root.
_EXAMPLES = (Path(__file__).with_name("examples"), Path(__file__).parents[3] / "examples")

# Their plans, and the backlog that each keeps.
_MERCHANTS = {"acme": ("pro", 900), "birch": ("free", 240), "cedar": ("pro", 120), "dune": ("free", 40)}


def declare() -> None:
    """Sets up the broker and the actors, in the demo and in each of its workers."""
    sys.path.insert(0, str(next(filter(Path.is_dir, _EXAMPLES))))
    began = time.monotonic()
    tasks: Any = importlib.import_module("app.tasks")
    # Sooner and more often than in the shop itself, since nobody watches a demo for five minutes.
    tasks.services.is_carrier_down = lambda: (time.monotonic() - began) % 150 < 45


class Load:
    """Its backlogs are bounded however long it runs, and whatever the visitor pauses."""

    def __init__(self, control: Control) -> None:
        self._control, self._random = control, random.Random(1)
        self._tasks: Any = sys.modules["app.tasks"]

    def send_second(self, second: int) -> None:
        tasks, waiting = self._tasks, {each.actor: each.waiting for each in self._control.status().actors}
        for merchant, (plan, backlog) in _MERCHANTS.items():
            missing = backlog - self._control.waiting_of_tenant(merchant)
            # In bursts, so that the charts move.
            for _ in range(min(missing, 150) if second < 6 or second % 40 == 0 else 0):
                price = 0 if self._random.random() < (0.05 if second == 0 else 0.01) else 19.9
                tasks.publish_listing.send(merchant, plan, self._random.randrange(10_000), price)
        if sum(waiting.values()) > 5000:
            return
        for line in range(12 if second == 0 else 2):
            tasks.ship_order.send(100_000 + 20 * second + line)
        tasks.reindex_product.send(second // 4 % 20)
        if second % 30 < 4:
            tasks.render_product_page.send(second // 30 % 20)
        if second % 20 == 0:
            # A merchant's next import begins once the last has finished, or the visitor has cancelled it.
            with suppress(JobSetError):
                tasks.import_photos("acme", 24)
        if second % 15 == 0:
            tasks.sync_inventory.send()
            tasks.sync_inventory.send()
        if second % 120 == 0:
            for supplier_id in range(1, 9):
                tasks.import_products.send(supplier_id)
            for product_id in range(90):
                tasks.DescribeProduct.dispatch(product_id, "Oak, oiled by hand. " * 10)
        if second == 0:
            # Arguments that do not fit, as a sender with a bug would give.
            tasks.print_invoice.send_with_options(kwargs={"order": 100_000}, max_retries=0)
            self._control.acting_as("demo").set_limit("print_invoice", 2, slots=True, reason="A licence has expired")

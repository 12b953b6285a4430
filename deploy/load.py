"""Sends the example shop bursts that set off its layers. Each drains before the next, so no backlog grows."""

import itertools
import time

from app import tasks


def send_second(second: int) -> None:
    """The jobs of that second of the run."""
    # A double click, for Deduplicate.
    tasks.ship_order.send(second)
    tasks.ship_order.send(second)
    tasks.reindex_product.send(second // 4 % 20)
    if second % 15 == 0:
        tasks.sync_inventory.send()
        tasks.sync_inventory.send()
    if second % 30 == 0:
        for line in range(40):
            tasks.ship_order.send(1_000_000 + second * 40 + line)
    if second % 120 == 0:
        for merchant, plan, count in (("acme", "pro", 200), ("birch", "free", 60), ("cedar", "free", 20)):
            for product_id in range(count):
                tasks.publish_listing.send(merchant, plan, product_id, 19.9)
        for supplier_id in (1, 1, 2, 3, 4, 5, 6, 7):
            tasks.import_products.send(supplier_id)
        for product_id in range(70):
            tasks.DescribeProduct.dispatch(product_id, "Oak, oiled by hand. " * 10)


if __name__ == "__main__":
    for second in itertools.count():
        send_second(second)
        time.sleep(1)

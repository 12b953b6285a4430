"""The shop's jobs. `DQ_BROKER_URL` names the broker; the default is a local Redis."""

import logging
from dataclasses import dataclass
from typing import Any

import dramatiq

import dq_middleware
from dq_middleware import (
    ConcurrencyLimit,
    Debounce,
    Deduplicate,
    Dispatchable,
    FairShare,
    InOrder,
    JobSet,
    Latest,
    Layer,
    Priority,
    RateLimited,
    RetryAfter,
    Skip,
    ThrottlesExceptions,
    Timeout,
    UniqueJob,
    WithoutOverlapping,
    current_job,
)

from . import services

broker = dq_middleware.setup()
logger = logging.getLogger(__name__)


@dramatiq.actor(middleware=[Skip(when=lambda job: services.is_in_maintenance()), UniqueJob(), Timeout(seconds=60)])
def sync_inventory() -> None:
    """This job is sent on a schedule, so it can be dropped if another sync is still running."""
    logger.info("Synced the stock of %d products.", len(services.fetch_stock()))


@dramatiq.actor(
    middleware=[
        Timeout(seconds=300),
        WithoutOverlapping(key="import:{supplier_id}", release_after=600),
        RateLimited(max=5, window=60),
    ]
)
def import_products(supplier_id: int) -> None:
    """Each supplier has one import at a time, and five imports start per minute over all suppliers."""
    for product_id in services.fetch_catalogue(supplier_id):
        reindex_product.send(product_id)


@dramatiq.actor(
    middleware=[
        FairShare("{merchant}", weight=lambda job: 3 if job.arguments["plan"] == "pro" else 1),
        RateLimited(max=40, window=10, key="marketplace", smooth=True),
        Timeout(seconds=30),
    ],
    max_retries=0,
)
def publish_listing(merchant: str, plan: str, product_id: int, price: float) -> None:
    """All merchants share the marketplace's quota, and one merchant's bulk upload does not hold up the others."""
    services.publish_listing(merchant, product_id, price)


@dramatiq.actor(middleware=[Debounce(seconds=5, key="reindex:{product_id}", max_wait=60)])
def reindex_product(product_id: int) -> None:
    """A burst of edits to a product costs one update."""
    services.update_search_index(product_id)


@dramatiq.actor(middleware=[Latest("render:{product_id}", cancel_running=True), Timeout(seconds=60)])
def render_product_page(product_id: int) -> None:
    """An edit stops the rendering of the page as it was before."""
    job = current_job()
    for number, language in enumerate(services.LANGUAGES, 1):
        services.render_page(product_id, language)
        if job:
            job.report_progress(number, len(services.LANGUAGES))


def import_photos(merchant: str, albums: int) -> JobSet:
    """The merchant sees one progress bar, can cancel the import, and gets one email at its end."""
    with JobSet(f"photos:{merchant}", on_finish=report_import.message_with_options(args=(merchant,))) as jobs:
        jobs.send(list_album.message(merchant, album) for album in range(albums))
    return jobs


@dramatiq.actor
def list_album(merchant: str, album: int) -> None:
    """The photos join the import that this job belongs to."""
    if (job := current_job()) and job.job_set:
        job.job_set.send(copy_photo.message(merchant, photo) for photo in services.list_photos(album))


@dramatiq.actor(middleware=[RateLimited(max=5, window=1, key="photo-host"), Timeout(seconds=30)], max_retries=0)
def copy_photo(merchant: str, photo: int) -> None:
    services.copy_photo(photo)


@dramatiq.actor
def report_import(merchant: str, progress: dict[str, Any]) -> None:
    logger.info(
        "Told %r that %d of %d jobs of the import have failed.", merchant, progress["failed"], progress["total"]
    )


@dramatiq.actor(
    middleware=[
        Deduplicate(),
        ThrottlesExceptions(
            max_attempts=5, decay_minutes=0.5, key="carrier", when=services.CarrierUnavailableError, on_blocked="wait"
        ),
        RateLimited(max=10, window=1, key="carrier"),
        Timeout(seconds=10),
    ],
    max_retries=5,
    min_backoff=1000,
)
def ship_order(order_id: int) -> None:
    """A double click books only one parcel. While the carrier is down, orders wait, and one at a time tries it."""
    logger.info("Order %d ships as %s.", order_id, services.book_parcel(order_id))
    print_invoice.send(order_id)
    send_webhook.send(order_id, "packed")
    send_webhook.send(order_id, "shipped")


@dramatiq.actor(
    middleware=[
        Priority(lambda job: 0 if job.arguments["customer_is_waiting"] else 10),
        ConcurrencyLimit(max=3),
        Timeout(seconds=30),
    ]
)
def print_invoice(order_id: int, customer_is_waiting: bool = False) -> None:
    """The PDF renderer has three licences. A customer who waits for a download goes ahead of the other invoices."""
    services.render_invoice(order_id)


@dramatiq.actor(middleware=[InOrder("webhooks:{order_id}"), Timeout(seconds=10)], max_retries=8, min_backoff=1000)
def send_webhook(order_id: int, event: str) -> None:
    """The merchant hears of an order's events in the order in which they happened, even if one must be retried."""
    services.post_webhook(order_id, event)


@dataclass
class DescribeProduct(Dispatchable, max_retries=3):
    """Asks a model API that allows 60 requests and 20,000 tokens per minute."""

    product_id: int
    notes: str
    max_tokens: int = 300

    def middleware(self) -> list[Layer]:
        tokens = len(self.notes) // 4 + self.max_tokens
        return [
            RateLimited(max=60, window=60, key="model:requests", adaptive=True),
            RateLimited(max=20_000, window=60, key="model:tokens", cost=tokens),
            Timeout(seconds=120),
        ]

    def handle(self) -> None:
        try:
            description = services.complete(self.notes, self.max_tokens)
        except services.TooManyRequestsError as error:
            raise RetryAfter(error.retry_after, key="model:requests") from error
        if job := current_job():
            # The estimate counted max_tokens. What the answer did not use goes to the next jobs.
            job.report_cost((len(self.notes) + len(description)) // 4, key="model:tokens")
        logger.info("Product %d has a description of %d characters.", self.product_id, len(description))
        reindex_product.send(self.product_id)

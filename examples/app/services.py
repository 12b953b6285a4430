"""Stand-ins for what a shop talks to. They take a moment and sometimes fail, and use no network."""

import os
import random
import time

LANGUAGES = ("en", "de", "fr", "es", "it")


class CarrierUnavailableError(Exception):
    """The carrier answered 503."""


class TooManyRequestsError(Exception):
    """The model API answered 429."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"retry after {retry_after} s")
        self.retry_after = retry_after


class ListingRejectedError(Exception):
    """The marketplace answered 422."""


class PhotoMissingError(Exception):
    """The photo host answered 404."""


def is_in_maintenance() -> bool:
    return os.environ.get("SHOP_MAINTENANCE") == "1"


def fetch_stock() -> dict[int, int]:
    time.sleep(0.5)
    return {product_id: random.randrange(50) for product_id in range(100)}


def fetch_catalogue(supplier_id: int) -> list[int]:
    time.sleep(0.3)
    return [supplier_id * 100 + line for line in range(3)]


def update_search_index(product_id: int) -> None:
    time.sleep(0.02)


def render_page(product_id: int, language: str) -> None:
    time.sleep(0.4)


def list_photos(album: int) -> list[int]:
    time.sleep(0.05)
    return [album * 100 + number for number in range(25)]


def copy_photo(photo: int) -> None:
    time.sleep(0.05)
    if photo % 211 == 7:
        raise PhotoMissingError(f"404: photo {photo} is gone")


def publish_listing(merchant: str, product_id: int, price: float) -> None:
    time.sleep(0.4)
    if price <= 0:
        raise ListingRejectedError(f"422: product {product_id} of {merchant} has no price")


def is_carrier_down() -> bool:
    """For the last 20 seconds of every five minutes."""
    return time.time() % 300 >= 280


def book_parcel(order_id: int) -> str:
    time.sleep(0.05)
    if is_carrier_down():
        raise CarrierUnavailableError("503 Service Unavailable")
    return f"TRACK-{order_id:08d}"


def render_invoice(order_id: int) -> bytes:
    time.sleep(0.2)
    return f"Invoice {order_id}".encode()


def post_webhook(order_id: int, event: str) -> None:
    time.sleep(0.02)


def complete(prompt: str, max_tokens: int) -> str:
    time.sleep(0.1)
    if random.random() < 0.02:
        raise TooManyRequestsError(retry_after=5)
    return f"A fine product. {prompt}"[: max_tokens * 4]

"""Reads a worker's pages as Prometheus and a kubelet do."""

import http.client

from prometheus_client.parser import text_string_to_metric_families

from ..support.polling import wait_until


def get(port, path, host="127.0.0.1"):
    """The status and text of a page. The status is None if nothing serves the port."""
    connection = http.client.HTTPConnection(host, port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except (ConnectionError, http.client.IncompleteRead):
        return None, ""
    finally:
        connection.close()


class Page:
    def __init__(self, port):
        _, self.text = get(port, "/metrics")
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def values(self, name, **labels):
        return [each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items()]

    def total(self, name, **labels):
        """None if no series matches, so that a missing one never passes for zero."""
        values = self.values(name, **labels)
        return sum(values) if values else None


def page_with(worker, name, value, *, partial=False, **labels):
    """Scrapes until the matching series add up to `value`. Unless `partial`, every process and server has answered."""
    pages = []

    def shows_it():
        pages[:] = [Page(worker.metrics_port)]
        answered = [pages[0].total(each) for each in ("dq_processes", "dq_store_up", "dq_broker_up")]
        return pages[0].total(name, **labels) == value and (partial or answered == [len(worker.pids()), 1, 1])

    wait_until(shows_it, 60, lambda: f"{name} {labels} is {pages[0].values(name, **labels)}.\n{worker.log()[-3000:]}")
    return pages[0]


def probe_says(worker, path, status, text=""):
    def says_it():
        found, body = get(worker.metrics_port, path)
        return found == status and text in body

    wait_until(says_it, 60, lambda: f"{get(worker.metrics_port, path)}\n{worker.log()[-3000:]}")

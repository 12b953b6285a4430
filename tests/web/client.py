"""Talks to a console over HTTP, as a browser without JavaScript would."""

import html
import re
import sys
from base64 import b64encode
from http.client import HTTPConnection
from urllib.parse import urlencode, urljoin, urlsplit

from ..support.polling import wait_until

OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}


def basic(name, password):
    return {"Authorization": "Basic " + b64encode(f"{name}:{password}".encode()).decode()}


def dqm_web(site, *flags):
    """Starts the real command, and gives the console's address."""
    process = site.run_program(sys.executable, "-u", "-m", "dq_middleware", "web", "--port", "0", *flags)
    site.wait_until(lambda: "http://" in process.log())
    return re.search(r"http://\S+", process.log())[0]


def text_of(page):
    """What a reader sees, with single spaces."""
    spaced = re.sub(r"</(p|div|t[dh]|d[dt]|li|h\d)>|<small>", " ", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.html = response.status, response.headers, response.read().decode()

    @property
    def text(self):
        return text_of(self.html)

    @property
    def is_whole(self):
        return 'data-refresh="0.3"' not in self.html

    def links(self, page=""):
        """In their order, each once."""
        return list(dict.fromkeys(map(html.unescape, re.findall(rf'href="\./({page}[^"#]*)', self.html))))

    def field(self, name):
        return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', self.html)[1])


class Client:
    def __init__(self, url, headers=None):
        self.url, self.headers = url, headers or {}

    def request(self, method, path, body=None, headers=None):
        address = urlsplit(urljoin(self.url, path))
        connection = HTTPConnection(address.netloc, timeout=60)
        try:
            target = address.path + (f"?{address.query}" if address.query else "")
            connection.request(method, target, body, self.headers | (headers or {}))
            return Reply(connection.getresponse())
        finally:
            connection.close()

    def get(self, path="", headers=None, **query):
        """Waits for all of the page, and follows no redirect."""
        replies = []

        def is_whole():
            replies.append(self.request("GET", f"{path}?{urlencode(query)}" if query else path, None, headers))
            return replies[-1].is_whole

        wait_until(is_whole, 30, lambda: replies[-1].text)
        return replies[-1]

    def post(self, path, headers=OWN_PAGE, **form):
        return self.request("POST", path, urlencode(form), headers)

    def confirm(self, path, **form):
        """Agrees to the question of a destructive change."""
        return self.post(path, confirmed=self.get(path).field("confirmed"), **form)

    def sees(self, path, text):
        """A page may show what was read two seconds ago."""
        wait_until(lambda: text in self.get(path).text, 30, lambda: self.get(path).text)

    def crawl(self, start=("",)):
        """Every page and question that links lead to, by address."""
        pages, waiting = {}, list(start)
        while waiting:
            if (path := re.sub(r"back=[^&]*&?", "", waiting.pop())) not in pages:
                pages[path] = self.get(path)
                waiting += pages[path].links()
        return pages

"""The dashboard without a browser."""

from urllib.parse import urlencode

import urllib3

from servers import READ


def get(url, cookie=None, pool=urllib3):
    """With the cookie, or else with a read token."""
    headers = {"Cookie": cookie} if cookie else {"Authorization": f"Bearer {READ}"}
    return pool.request("GET", url, headers=headers, timeout=90, redirect=False)


def sign_in(url, pool=urllib3, headers=None, **form):
    body = urlencode({"token": READ} | form)
    return pool.request("POST", f"{url}/sign-in", body=body, headers=headers, redirect=False, timeout=90)


def cookie_of(reply):
    return reply.headers["Set-Cookie"].partition(";")[0]

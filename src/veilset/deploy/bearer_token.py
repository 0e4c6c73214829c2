"""The one rule for a bearer token, so that the server accepts none that a client cannot send."""

from veilset.errors import InputError

MOST_CHARACTERS = 4_096  # half of the 8 kB that common proxies allow a header


def checked_token(token: str) -> str:
    """The token without the white space around it, which HTTP drops.

    It travels in a header, where only printable ASCII means the same to a browser, Python and curl. No message repeats
    the token, as it is a secret.
    """
    token = token.strip()
    if not token:
        raise InputError("The token is empty. Give one, or leave it out to serve without.")
    if not (token.isascii() and token.isprintable()):
        raise InputError(
            "The token holds a character that not every client can send, such as an accent or a line break. "
            "Use only the letters A to Z and a to z, digits, spaces and ASCII punctuation."
        )
    if len(token) > MOST_CHARACTERS:
        raise InputError(f"The token is too long for a header. Use at most {MOST_CHARACTERS:,} characters.")
    return token

"""Pictures, with matplotlib. Each returns what it drew on, and none calls `show`."""

from ._responses import frequency_response, impulse_response

__all__ = ["frequency_response", "impulse_response"]

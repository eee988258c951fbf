from jaxll.metrics._standard import Plays

__all__ = ["Plays"]
